#pragma once

// What the sequence operators and the passes must agree on.

#include "runtime/graph/graph.h"
#include "runtime/tensor_values.h"

namespace octet {

/// Whether the node can make a sequence or an optional out of constants. No file can store one, so
/// such a node is not folded.
inline bool makes_container(const Node& node) {
  return is_any(node, {"Optional", "SequenceConstruct", "SequenceEmpty", "SplitToSequence"});
}

/// Whether the parts of a SplitToSequence lose the axis; `split` is null if it is omitted. ONNX
/// ignores `keepdims` beside any `split`, but PyTorch's `unbind` and ONNX Runtime do not.
inline bool drops_split_axis(const Node& node, const Tensor* split) {
  return node.attributes.integer("keepdims", 1) == 0 &&
         (!split || (split->shape().empty() && number_at(*split) == 1));
}

}  // namespace octet
