#pragma once

// What happens to a product's int32 sums, as data, and the code that applies it to a block.

#include <optional>
#include <vector>

#include "providers/int8/gate.h"

namespace octet::int8 {

/// Per-channel vectors are empty where unused, and otherwise padded by `kChannelPadding`.
struct Epilogue {
  enum class Residual { None, Float, Byte };

  std::vector<int32_t> bias;
  std::vector<int32_t> weight_zero_points;
  std::vector<float> multipliers;
  std::vector<float> offsets;
  std::vector<float> slopes;
  std::vector<float> byte_multipliers;
  Residual residual = Residual::None;  ///< Added before the first rounding.
  FinishArgs scalars;                  ///< The fields that are neither pointers nor sizes.

  std::optional<Gate> gate;  ///< In place of the float operations.

  /// Whether the gate, or multiplying and rounding, is all: the product's kernel writes the bytes.
  bool direct = false;

  // Stages on the rounded bytes, while they are still in the cache.
  std::optional<ByteTable> table;
  std::optional<AddParameters> add;  ///< Of the residual, after the file's own rounding.
  std::optional<ByteTable> table_after_add;
};

/// Output pixels and channels.
struct Block {
  int64_t pixel;
  int64_t channel;
  Extent extent;
};

/// An epilogue bound to the memory of one run.
struct Destination {
  const Kernels& kernels;
  const Epilogue& epilogue;
  Rows<void> output;
  Rows<const void> residual;
  /// The epilogue's own, or ones computed for this run from dynamic scales and zero points.
  const float* multipliers;
  const int32_t* late_bias = nullptr;
  const int32_t* weight_zero_points = nullptr;
  Rows<const float> factors = {};
  /// For an input that was quantized row by row. Its weights have no zero points.
  const int32_t* row_zero_points = nullptr;
  const int32_t* weight_totals = nullptr;
  const float* row_scales = nullptr;

  /// For a direct epilogue: where the kernel writes the block that starts here.
  SumOutput bytes_at(int64_t pixel, int64_t channel) const;
  /// For the others: finishes sums that the kernel left in scratch.
  void finish(const Block& block, Rows<const int32_t> sums,
              Rows<const int32_t> input_sums = {}) const;
  /// For both, afterwards.
  void finish_bytes(const Block& block) const;
};

}  // namespace octet::int8
