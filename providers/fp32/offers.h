#pragma once

// The provider's parts, one for each family of operators, and what they all need. Each is offered
// only nodes of its family whose first input is float32, as is any output but a comparison's.

#include <algorithm>
#include <string_view>

#include "providers/fp32/kernels/routines.h"
#include "providers/provider.h"
#include "runtime/aligned.h"

namespace octet::fp32 {

Offer offer_conv(ClaimContext& context, NodeId id);
Offer offer_conv_transpose(ClaimContext& context, NodeId id);
Offer offer_attention(ClaimContext& context, NodeId id);
Offer offer_spelled_attention(ClaimContext& context, NodeId id);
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
Offer offer_spelled_layer_norm(ClaimContext& context, NodeId id);
Offer offer_group_norm(ClaimContext& context, NodeId id);
Offer offer_local_response(ClaimContext& context, NodeId id);

Offer offer_concat(ClaimContext& context, NodeId id);
Offer offer_split(ClaimContext& context, NodeId id);
Offer offer_slice(ClaimContext& context, NodeId id);
Offer offer_pad(ClaimContext& context, NodeId id);
Offer offer_transpose(ClaimContext& context, NodeId id);
Offer offer_shuffle(ClaimContext& context, NodeId id);
Offer offer_depth_to_space(ClaimContext& context, NodeId id);
Offer offer_resize(ClaimContext& context, NodeId id);

const Routines& routines_for(const ClaimContext& context);

/// A claim on one node, with no operands yet. The instruction set's name is added to `kernel`.
Claim start_claim(const ClaimContext& context, NodeId id, std::string_view kernel);

/// A kernel that calls `run(args)`.
template <typename Run>
std::unique_ptr<const Kernel> make_kernel(Run run) {
  struct Adapter final : Kernel {
    explicit Adapter(Run function) : function(std::move(function)) {}
    void run(const KernelArgs& args) const override { function(args); }
    Run function;
  };
  return std::make_unique<Adapter>(std::move(run));
}

/// The elements that a light loop handles in a few microseconds: the least worth a thread.
constexpr int64_t kGrain = 8192;

/// The rows of `columns` elements that make up `kGrain`.
inline int64_t grain_rows(int64_t columns) { return divide_up(kGrain, columns); }

/// The product of the dimensions in [first, last).
int64_t product(const Shape& shape, size_t first, size_t last = Shape::kMaxRank);

/// An axis attribute, counted from the front.
inline size_t resolve_axis(int64_t axis, size_t rank) {
  return static_cast<size_t>(axis < 0 ? axis + static_cast<int64_t>(rank) : axis);
}

/// An operand for a kernel that follows pixel strides.
inline Operand operand(ValueId value, Layout layout = Layout::ChannelsLast) {
  return {value, layout, layout == Layout::ChannelsLast};
}

/// The value's producer if it is of this type and the value has one use, else null.
const Node* sole_source(const ClaimContext& context, ValueId value, std::string_view type);

/// Likewise, if a step could also read that node's inputs instead of the value.
const Node* look_through(const ClaimContext& context, ValueId value, std::string_view type);

inline ConstRows readable(Rows rows) { return {rows.data, rows.stride}; }

/// A `ChannelsLast` buffer as a row for each pixel.
inline ConstRows pixels_of(const Buffer& buffer) {
  return {buffer.as<float>(), buffer.pixel_stride};
}
inline Rows writable_pixels_of(const Buffer& buffer) {
  return {buffer.as<float>(), buffer.pixel_stride};
}

/// A buffer as rows: its pixels under `ChannelsLast`, and otherwise `columns` elements each.
inline Rows writable_rows_of(const Buffer& buffer, Layout layout, int64_t columns) {
  return {buffer.as<float>(), layout == Layout::ChannelsLast ? buffer.pixel_stride : columns};
}
inline ConstRows rows_of(const Buffer& buffer, Layout layout, int64_t columns) {
  return readable(writable_rows_of(buffer, layout, columns));
}

/// The part of a matrix from an element on. Null stays null.
template <typename Matrix>
Matrix from(Matrix matrix, int64_t row, int64_t column = 0) {
  if (matrix.data) matrix.data += row * matrix.stride + column;
  return matrix;
}

template <typename T>
T* scratch_as(std::byte* scratch) {
  return reinterpret_cast<T*>(scratch);
}

}  // namespace octet::fp32
