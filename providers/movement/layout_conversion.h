#pragma once

#include "providers/provider.h"

namespace octet {

/// The step that rewrites `value` from the other layout into `layout`.
Claim claim_layout_conversion(const Graph& graph, ValueId value, Layout layout);

/// A copy of a plain tensor with its elements in `ChannelsLast` order, under the same shape.
Tensor to_channels_last(const Tensor& tensor);

/// Writes `target[column * target_stride + row] = source[row * source_stride + column]`.
/// Strides count elements, which are 1, 2, 4 or 8 bytes.
void transpose_matrix(size_t element_bytes, int64_t rows, int64_t columns, const void* source,
                      int64_t source_stride, void* target, int64_t target_stride);

}  // namespace octet
