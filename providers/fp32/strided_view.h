#pragma once

// Lets a kernel read past the nodes that only rearrange or scale its input.

#include <vector>

#include "providers/fp32/offers.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {

/// A value as `scale` times the elements of `source`, found at `strides`.
struct StridedView {
  Operand source;
  float scale = 1;
  std::vector<NodeId> nodes = {};  ///< Those between the source and the value.
  std::vector<const Node*> moves =
      {};  ///< The Transposes and Reshapes among them, from the source on.

  /// None if a Reshape joins axes that are apart in memory; matching has made sure that none does.
  std::optional<Shape> strides(const ShapeTable& shapes) const;
};

/// Looks through as many Transposes, Reshapes and products with a number as strides can express.
StridedView deepest_view(ClaimContext& context, ValueId value);

/// The number by which a Mul or a Div scales `value`, one of its inputs, if it is a constant.
std::optional<float> constant_factor(ClaimContext& context, const Node& node, ValueId value);

}  // namespace octet::fp32
