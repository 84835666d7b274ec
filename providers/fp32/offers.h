#pragma once

// The provider's parts, one for each family of operators, and what they all need. Each is offered
// only nodes of its family whose first input is float32, as is any output but a comparison's.
// The provider adds the instruction set to the name of a claim's kernel.

#include <algorithm>

#include "ops/patterns/cursor.h"
#include "providers/common/kernel_support.h"
#include "providers/fp32/kernels/routines.h"

namespace octet::fp32 {

Offer offer_conv(ClaimContext& context, NodeId id);
Offer offer_conv_transpose(ClaimContext& context, NodeId id);
Offer offer_attention(ClaimContext& context, NodeId id);
Offer offer_spelled_attention(ClaimContext& context, NodeId id);
Offer offer_packed_attention(ClaimContext& context, NodeId id);
Offer offer_grouped_attention(ClaimContext& context, NodeId id);
Offer offer_rotary(ClaimContext& context, NodeId id);
Offer offer_spelled_rotary(ClaimContext& context, NodeId id);
Offer offer_cache_append(ClaimContext& context, NodeId id);
Offer offer_matrix_vector(ClaimContext& context, NodeId id);
Offer offer_matmul(ClaimContext& context, NodeId id);
Offer offer_recurrent(ClaimContext& context, NodeId id);
Offer offer_einsum(ClaimContext& context, NodeId id);

Offer offer_activation(ClaimContext& context, NodeId id);
Offer offer_arithmetic(ClaimContext& context, NodeId id);
Offer offer_comparison(ClaimContext& context, NodeId id);
Offer offer_where(ClaimContext& context, NodeId id);
Offer offer_batch_norm(ClaimContext& context, NodeId id);

Offer offer_pool(ClaimContext& context, NodeId id);
Offer offer_reduction(ClaimContext& context, NodeId id);
Offer offer_softmax(ClaimContext& context, NodeId id);
Offer offer_layer_norm(ClaimContext& context, NodeId id);
Offer offer_group_norm(ClaimContext& context, NodeId id);
Offer offer_local_response(ClaimContext& context, NodeId id);

Offer offer_movement(ClaimContext& context, NodeId id);
Offer offer_shuffle(ClaimContext& context, NodeId id);
Offer offer_resize(ClaimContext& context, NodeId id);
Offer offer_grid_sample(ClaimContext& context, NodeId id);
Offer offer_roi_align(ClaimContext& context, NodeId id);

const Routines& routines_for(const Target& context);

/// The elements that a light loop handles in a few microseconds: the least worth a thread.
constexpr int64_t kGrain = 8192;

/// The rows of `columns` elements that make up `kGrain`.
inline int64_t grain_rows(int64_t columns) { return divide_up(kGrain, columns); }

/// The product of the dimensions in [first, last).
int64_t product(const Shape& shape, size_t first, size_t last = Shape::kMaxRank);

/// A `ChannelsLast` buffer as a row for each pixel.
inline Rows<const float> pixels_of(const Buffer& buffer) {
  return {buffer.as<float>(), buffer.pixel_stride};
}
inline Rows<float> writable_pixels_of(const Buffer& buffer) {
  return {buffer.as<float>(), buffer.pixel_stride};
}

/// A buffer as rows: its pixels under `ChannelsLast`, and otherwise `columns` elements each.
inline Rows<float> writable_rows_of(const Buffer& buffer, Layout layout, int64_t columns) {
  return {buffer.as<float>(), layout == Layout::ChannelsLast ? buffer.pixel_stride : columns};
}
inline Rows<const float> rows_of(const Buffer& buffer, Layout layout, int64_t columns) {
  return readable(writable_rows_of(buffer, layout, columns));
}

}  // namespace octet::fp32
