#pragma once

// Lets a kernel read past the nodes that only rearrange or scale its input.

#include <vector>

#include "providers/fp32/offers.h"

namespace octet::fp32 {

/// A value as `scale` times the elements of `source`, found at `strides`.
struct StridedView {
  Operand source;
  Shape strides;
  float scale = 1;
  std::vector<NodeId> nodes = {};  ///< Those between the source and the value.
};

/// The value itself, in `Plain` layout.
StridedView direct_view(const ClaimContext& context, ValueId value);

/// Looks through as many Transposes, Reshapes and products with a number as strides can express.
StridedView deepest_view(ClaimContext& context, ValueId value);

/// The number by which a Mul or a Div scales `value`, one of its inputs, if it is a constant.
std::optional<float> constant_factor(ClaimContext& context, const Node& node, ValueId value);

/// The position of entry `index` of an array, counted in the order of its axes.
inline int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

}  // namespace octet::fp32
