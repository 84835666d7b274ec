#pragma once

// Weights in the order that the GEMM kernel reads them.

#include <span>

#include "providers/int8/product.h"

namespace octet::int8 {

/// Output channels that one kernel call computes.
struct Panel {
  int64_t channel;
  int columns;
  int64_t input_channel;  ///< The first that its group reads.
  int64_t offset;         ///< Of its weights, in bytes.
};

/// What one element of a pixel's depth runs holds.
struct DepthPosition {
  int32_t channel = -1;  ///< Within the merged group; -1 for an element that must not count.
  int32_t tap = 0;
};

struct PackedPanels {
  std::vector<Panel> panels;
  std::shared_ptr<std::byte> weights;
  int64_t bytes = 0;
  /// For weights with zero points: a one-column panel that sums the input.
  std::shared_ptr<std::byte> ones;
};

/// Where the panels go, with no weights yet.
PackedPanels plan_panels(const Kernels& kernels, const ProductShape& shape, int64_t merged,
                         int64_t positions);

/// `merged` adjacent groups act as one, with weights of zero between them, to fill the vectors.
PackedPanels pack_panels(const Kernels& kernels, const ProductShape& shape, const Filter& filter,
                         int64_t merged, std::span<const DepthPosition> positions);

/// Some of the filter's output channels as columns. A filter that is stored a channel at a time is
/// transposed into the first half of `scratch`.
Rows<const uint8_t> columns_of(const Filter& filter, int64_t channel, Extent extent,
                               std::vector<uint8_t>& scratch);

/// A panel that sums the elements of the depth whose channel is not -1.
std::shared_ptr<std::byte> pack_ones(const Kernels& kernels,
                                     std::span<const DepthPosition> positions);

/// Rows for each call of `multiply_and_finish`'s kernel: their sums stay in the L1 cache.
constexpr int64_t kFinishRows = 48;
/// The same on a matrix unit, which takes 32 rows at a time.
constexpr int64_t kTiledFinishRows = 64;
/// The scratch that `multiply_and_finish` needs.
constexpr int64_t kFinishBytes = kTiledFinishRows * kChannelPadding * sizeof(int32_t);

/// Writes the sum of each row's inputs at the start of a vector of its own.
void sum_inputs(const Kernels& kernels, GemmArgs gemm, const void* ones, int32_t* sums);

/// Runs the product for the panel that starts at `channel`, and the epilogue up to its byte
/// stages. `gemm.output` is ignored. `input_sums` are from `sum_inputs` if the weights have zero
/// points, else null.
void multiply_and_finish(GemmArgs gemm, const Destination& destination, int64_t pixel,
                         int64_t channel, const int32_t* input_sums, std::byte* scratch);

}  // namespace octet::int8
