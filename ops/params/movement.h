#pragma once

// The parameters of operators that only move elements, parsed once for inference and providers.
// Tensor arguments are the node's optional inputs: null where one is omitted. Each function throws
// if the parameters do not fit the shape.

#include "runtime/graph/graph.h"

namespace octet {

/// For Transpose: output axis `i` is input axis `result[i]`.
Shape transpose_permutation(const Node& node, size_t rank);

/// Along each axis, a Slice takes `output[i]` elements, `steps[i]` apart, from `starts[i]`.
struct SliceRanges {
  Shape starts;
  Shape steps;
  Shape output;
};

SliceRanges slice_ranges(const Node& node, const Shape& input, const Tensor* starts,
                         const Tensor* ends, const Tensor* axes, const Tensor* steps);

enum class PadMode { Constant, Reflect, Edge, Wrap };

/// One entry for each axis of the input. A negative amount crops.
struct Padding {
  PadMode mode = PadMode::Constant;
  Shape begin;
  Shape end;
  Shape output;
};

/// The constant is the node's input 2, or else its `value` attribute, or else zero.
Padding padding_of(const Node& node, const Shape& input, const Tensor* pads, const Tensor* axes);

/// The length of the input that is left after cropping; not positive if there is none.
int64_t kept_length(const Padding& padding, const Shape& input, size_t axis);

}  // namespace octet
