#pragma once

#include "providers/provider.h"

namespace octet {

/// The step that rewrites `value` from the other layout into `layout`.
Claim claim_layout_conversion(ValueId value, Layout layout);

/// With one channel or one pixel, the two layouts are the same bytes.
inline bool layouts_coincide(const Shape& shape) {
  return shape.size() < 3 || shape[1] == 1 || shape.elements() == shape[0] * shape[1];
}

/// A plain tensor's elements in the order of `layout`, under the same shape; shared if that is the
/// same.
Tensor in_layout(const Tensor& tensor, Layout layout);

}  // namespace octet
