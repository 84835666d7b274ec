#pragma once

#include "providers/provider.h"

namespace octet {

/// The step that rewrites `value` from the other layout into `layout`.
Claim claim_layout_conversion(const Graph& graph, ValueId value, Layout layout);

/// A copy of a plain tensor with its elements in `ChannelsLast` order, under the same shape.
Tensor to_channels_last(const Tensor& tensor);

}  // namespace octet
