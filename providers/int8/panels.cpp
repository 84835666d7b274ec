#include "providers/int8/panels.h"

#include <algorithm>
#include <cstring>

#include "providers/common/kernel_support.h"
#include "providers/movement/strided_copy.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"

namespace octet::int8 {
namespace {

/// Fills one panel. `sources` gives each depth element's position in the filter's row for each of
/// the merged groups, or -1 where the weight is to be zero.
template <typename Element>
void pack_panel(const Filter& filter, const Panel& panel, int64_t width, int64_t group_outputs,
                const std::vector<std::vector<int64_t>>& sources,
                std::span<const DepthPosition> positions, Element* packed) {
  constexpr int64_t kDepth = 4 / sizeof(Element);
  // Blocks of the depth keep both the reads and the writes within the L1 cache.
  constexpr int64_t kBlock = 256;
  const auto length = static_cast<int64_t>(positions.size());
  const uint8_t flip = filter.flip();
  for (int64_t first = 0; first < length; first += kBlock) {
    const int64_t end = std::min(first + kBlock, length);
    for (int column = 0; column < panel.columns; ++column) {
      const int64_t output = panel.channel + column;
      const int64_t* source = sources[output / group_outputs % sources.size()].data();
      const auto* row =
          static_cast<const uint8_t*>(filter.tensor.data()) + output * filter.output_stride;
      const auto zero = static_cast<int8_t>(filter.zero_point(output));
      Element* out = packed + first * width + column * kDepth;
      for (int64_t k = first; k < end; k += kDepth, out += width * kDepth) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kDepth; ++i) {
          const int64_t at = source[k + i];
          out[i] = at >= 0 ? static_cast<int8_t>(row[at] ^ flip)
                           : (positions[k + i].channel < 0 ? 0 : zero);
        }
      }
    }
  }
}

/// The same for one group whose every position has a weight, by the vector kernel.
void pack_full_panel(const Kernels& kernels, const Filter& filter, const Panel& panel,
                     std::span<const int64_t> sources, std::vector<uint8_t>& scratch,
                     std::byte* packed) {
  const auto depth = std::ssize(sources);
  const bool in_order = std::is_sorted(sources.begin(), sources.end());
  Rows<const uint8_t> matrix = columns_of(filter, panel.channel, {depth, panel.columns}, scratch);
  if (!in_order) {
    uint8_t* ordered = scratch.data() + depth * kChannelPadding;
    for (int64_t k = 0; k < depth; ++k) {
      std::memcpy(ordered + k * kChannelPadding, matrix.data + sources[k] * kChannelPadding,
                  kChannelPadding);
    }
    matrix.data = ordered;
  }
  kernels.pack({matrix, filter.flip(), {depth, panel.columns}, packed, nullptr});
}

}  // namespace

Rows<const uint8_t> columns_of(const Filter& filter, int64_t channel, Extent extent,
                               std::vector<uint8_t>& scratch) {
  const auto* weights = static_cast<const uint8_t*>(filter.tensor.data());
  if (filter.depth_stride != 1) return {weights + channel, filter.depth_stride};
  scratch.resize(2 * extent.rows * kChannelPadding);
  portable_mover(1).transpose({weights + channel * filter.output_stride, filter.output_stride},
                              {extent.columns, extent.rows}, {scratch.data(), kChannelPadding});
  return {scratch.data(), kChannelPadding};
}

PackedPanels plan_panels(const Kernels& kernels, const ProductShape& shape, int64_t merged,
                         int64_t positions) {
  const int64_t group_inputs = shape.input_channels / shape.groups;
  const int64_t group_outputs = shape.output_channels / shape.groups;
  const int64_t bytes_per_column = positions / kernels.gemm.depth * 4;
  PackedPanels packed;
  for (int64_t group = 0; group < shape.groups; group += merged) {
    const int64_t end = (group + merged) * group_outputs;
    for (int64_t channel = group * group_outputs; channel < end; channel += kernels.gemm.panel) {
      const int columns = static_cast<int>(std::min<int64_t>(kernels.gemm.panel, end - channel));
      packed.panels.push_back({channel, columns, group * group_inputs, packed.bytes});
      packed.bytes += round_up(columns, kernels.lanes) * bytes_per_column;
    }
  }
  return packed;
}

PackedPanels pack_panels(const Kernels& kernels, const ProductShape& shape, const Filter& filter,
                         int64_t merged, std::span<const DepthPosition> positions) {
  const int64_t group_inputs = shape.input_channels / shape.groups;
  const int64_t group_outputs = shape.output_channels / shape.groups;
  PackedPanels packed = plan_panels(kernels, shape, merged, std::ssize(positions));
  std::vector<std::vector<int64_t>> sources(merged, std::vector<int64_t>(positions.size(), -1));
  for (size_t k = 0; k < positions.size(); ++k) {
    const auto [channel, tap] = positions[k];
    if (channel < 0) continue;
    sources[channel / group_inputs][k] =
        (channel % group_inputs * shape.taps() + tap) * filter.depth_stride;
  }
  packed.weights = allocate_weights(packed.bytes);
  const bool full = merged == 1 && std::ssize(positions) == shape.depth();
  std::vector<uint8_t> scratch;
  for (const Panel& panel : packed.panels) {
    std::byte* to = packed.weights.get() + panel.offset;
    const int64_t width = round_up(panel.columns, kernels.lanes);
    if (full) {
      pack_full_panel(kernels, filter, panel, sources[0], scratch, to);
    } else if (kernels.gemm.depth == 4) {
      pack_panel(filter, panel, width, group_outputs, sources, positions,
                 reinterpret_cast<int8_t*>(to));
    } else {
      pack_panel(filter, panel, width, group_outputs, sources, positions,
                 reinterpret_cast<int16_t*>(to));
    }
  }
  if (!filter.zero_points.empty()) packed.ones = pack_ones(kernels, positions);
  return packed;
}

std::shared_ptr<std::byte> pack_ones(const Kernels& kernels,
                                     std::span<const DepthPosition> positions) {
  const int64_t depth = kernels.gemm.depth;
  std::shared_ptr<std::byte> ones = allocate_weights(positions.size() / depth * 4 * kernels.lanes);
  for (int64_t k = 0; k < std::ssize(positions); ++k) {
    if (positions[k].channel < 0) continue;
    ones.get()[k / depth * 4 * kernels.lanes + k % depth * (4 / depth)] = std::byte{1};
  }
  return ones;
}

void sum_inputs(const Kernels& kernels, GemmArgs gemm, const void* ones, int32_t* sums) {
  static constexpr int32_t kZeros[16] = {};
  gemm.weights = ones;
  gemm.bias = kZeros;
  gemm.columns = 1;
  gemm.output = {nullptr, {}, sums, kernels.lanes};
  gemm.prefetch = {};
  kernels.gemm.run(gemm);
}

void multiply_and_finish(GemmArgs gemm, const Destination& destination, int64_t pixel,
                         int64_t channel, const int32_t* input_sums, std::byte* scratch) {
  const Kernels& kernels = destination.kernels;
  if (destination.epilogue.direct) {
    gemm.output = destination.bytes_at(pixel, channel);
    kernels.gemm.run(gemm);
    return;
  }
  auto* sums = reinterpret_cast<int32_t*>(scratch);
  gemm.output = {nullptr, {}, sums, kChannelPadding};
  const int64_t rows = gemm.rows;
  const int64_t most = kernels.gemm.suits_matrix_unit ? kTiledFinishRows : kFinishRows;
  for (int64_t done = 0; done < rows; done += gemm.rows) {
    // The last call is never left with a short tile.
    const int64_t left = rows - done;
    gemm.rows = left <= most ? left : left < most + most / 2 ? most / 2 : most;
    gemm.prefetch.start = kernels.gemm.run(gemm);
    destination.finish({pixel + done, channel, {gemm.rows, gemm.columns}}, {sums, kChannelPadding},
                       from(Rows<const int32_t>{input_sums, kernels.lanes}, done));
    gemm.origins += gemm.rows;
    if (gemm.row_bias) gemm.row_bias += gemm.rows * kernels.lanes;
  }
}

}  // namespace octet::int8
