#pragma once

// The families of patterns that the int8 provider takes, and what their steps share.

#include <algorithm>
#include <string_view>

#include "providers/common/kernel_support.h"
#include "providers/int8/tables.h"

namespace octet::int8 {

Offer offer_conv(ClaimContext& context, NodeId id);
Offer offer_matmul(ClaimContext& context, NodeId id);
Offer offer_attention(ClaimContext& context, NodeId id);
Offer offer_recurrent(ClaimContext& context, NodeId id);
Offer offer_quantize(ClaimContext& context, NodeId id);
Offer offer_dequantize(ClaimContext& context, NodeId id);
Offer offer_dynamic_quantize(ClaimContext& context, NodeId id);
Offer offer_quantize_rows(ClaimContext& context, NodeId id);
Offer offer_table(ClaimContext& context, NodeId id);
Offer offer_affine(ClaimContext& context, NodeId id);
Offer offer_binary(ClaimContext& context, NodeId id);
Offer offer_pool(ClaimContext& context, NodeId id);
Offer offer_concat(ClaimContext& context, NodeId id);
Offer offer_channel_split(ClaimContext& context, NodeId id);
Offer offer_shuffle(ClaimContext& context, NodeId id);
Offer offer_depth_to_space(ClaimContext& context, NodeId id);
Offer offer_resize(ClaimContext& context, NodeId id);
Offer offer_softmax(ClaimContext& context, NodeId id);
Offer offer_movement(ClaimContext& context, NodeId id);

inline const Declined kOutputNotQuantized{"its output is not quantized"};
inline const Declined kScalesFarApart{"its output's scale is far finer than its input's"};

/// A tensor as rows: pixels of channels under `ChannelsLast`, else the last axis.
struct Matrix {
  Layout layout = Layout::Plain;
  int64_t rows = 1;
  int64_t columns = 1;

  Matrix() = default;
  Matrix(const Shape& shape, Layout its_layout);

  int64_t stride(const Buffer& buffer) const {
    return layout == Layout::ChannelsLast ? buffer.pixel_stride : columns;
  }
  Rows<const uint8_t> in(const Buffer& buffer, int64_t row = 0) const {
    return {buffer.as<const uint8_t>() + row * stride(buffer), stride(buffer)};
  }
  Rows<uint8_t> out(const Buffer& buffer, int64_t row = 0) const {
    return {buffer.as<uint8_t>() + row * stride(buffer), stride(buffer)};
  }
  /// The fewest rows that are worth handing to another thread.
  int64_t grain() const;
};

/// Bytes of elementwise work that take about as long as handing them to another core.
constexpr int64_t kGrainBytes = 24 << 10;

/// A claim on the cursor's nodes, named for `kernel` and the instruction set.
Claim start_claim(const ClaimContext& context, const Cursor& cursor, std::string_view kernel);

/// A step that maps `input` through the table to the cursor's value. Without a layout, both are
/// taken as one dense run of bytes.
Claim claim_table(const ClaimContext& context, const Cursor& cursor, ValueId input,
                  std::optional<Layout> layout, const Table& table);

/// Binds a step that goes through `value` as a matrix, by calling `run(kernels, matrix, args)`.
template <typename Run>
Bind bind_matrix(ValueId value, Layout layout, Run run) {
  return [value, layout, run = std::move(run)](const ShapeTable& shapes, Target& target) {
    return make_kernel([&run, &kernels = kernels_for(target.isa()),
                        matrix = Matrix(shapes[value], layout)](const KernelArgs& args) {
      run(kernels, matrix, args);
    });
  };
}

/// Calls `body(first row, rows)` on all threads, in bands that the L1 cache holds between stages.
template <typename Body>
void for_each_band(ThreadPool& pool, const Matrix& matrix, const Body& body) {
  const int64_t band = matrix.grain();
  pool.parallel_ranges(matrix.rows, band, [&](int64_t row, int64_t end, int /*thread*/) {
    for (; row < end; row += band) body(row, std::min(band, end - row));
  });
}

}  // namespace octet::int8
