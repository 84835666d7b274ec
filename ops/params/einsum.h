#pragma once

// Einsum's equation, parsed once for inference, the reference kernel and the pass that turns it
// into MatMul.

#include <span>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

/// Each distinct letter, and each axis under the ellipsis, is an index. The output's come first,
/// in its order; the others are summed over.
struct Equation {
  Shape sizes;  ///< Of each index.
  size_t output_rank = 0;
  /// For each input, the index of each axis. An axis of size 1 broadcasts.
  std::vector<Shape> indices;
};

/// Throws if the text is malformed or the shapes disagree with it.
Equation parse_equation(std::string_view text, std::span<const Shape> inputs);

}  // namespace octet
