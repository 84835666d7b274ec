#pragma once

// Block-quantized weights as a file stores them, whichever operator reads them.

#include <span>

#include "runtime/graph/graph.h"

namespace octet {

/// What 4-bit codes stand for in MatMulBnb4, by its `quant_type`: FP4 and NF4.
extern const float kBnb4Levels[2][16];

/// A tensor read as small unsigned integers.
struct Codes {
  Tensor tensor = {};
  int64_t width = 8;  ///< The bits that each takes in memory.
  int64_t pitch = 0;  ///< The codes of a line, with its padding.
  int shift = 0;      ///< Added to signed elements.
  bool high_first = false;

  uint32_t operator[](int64_t index) const {
    const int64_t bit = (index ^ int64_t{high_first}) * width;
    const int byte = static_cast<const uint8_t*>(tensor.data())[bit >> 3];
    return ((byte >> (bit & 7)) + shift) & ((1 << width) - 1);
  }
};

/// Lines of `depth` weights, each of which is (code - zero point) * scale. Every tensor is laid out
/// as [lines / inner, pitch, inner].
struct QuantizedMatrix {
  int64_t lines = 0;
  int64_t depth = 0;
  int64_t inner = 1;
  int64_t bits = 4;
  int64_t block = 1;  ///< So many neighbours share a scale and a zero point.
  Codes codes = {};
  Tensor scales = {};      ///< One for all, or one for each block.
  Codes zero_points = {};  ///< Likewise. Its tensor may also be floats, or undefined.
  int default_zero_point = 0;
  Tensor groups = {};  ///< If defined, the block that each place along the depth belongs to.
  /// If set, a weight is levels[code] * scale, and blocks run on from one line into the next.
  const float* levels = nullptr;

  /// Each takes the node's inputs, of which it looks at types and shapes only, and throws if the
  /// weights do not fit the attributes. This one is for MatMulNBits and MatMulBnb4.
  static QuantizedMatrix of_product(const Node& node, std::span<const Tensor> inputs);
  static QuantizedMatrix of_gather(const Node& node, std::span<const Tensor> inputs);

  int64_t line_start(int64_t line, int64_t pitch) const {
    return line / inner * pitch * inner + line % inner;
  }
  bool has_float_zero_points() const;
  /// Within a line. Throws if `groups` names a block that there is not.
  int64_t block_of(int64_t k) const;
  /// Counted over all the lines, as `scale` takes it if there are `levels`.
  int64_t flat_block(int64_t line, int64_t k) const { return (line * depth + k) / block; }
  float scale(int64_t line, int64_t its_block) const;
  float zero_point(int64_t line, int64_t its_block) const;
  float weight(int64_t line, int64_t k) const;
};

/// The shape of GatherBlockQuantized's data, once its bytes are taken apart.
Shape unpacked_shape(const Node& gather, const Tensor& data);

}  // namespace octet
