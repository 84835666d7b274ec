#pragma once

// Resize and Upsample, parsed once for inference and every provider.

#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

enum class ResizeMode { Nearest, Linear, Cubic };

/// The linear or cubic filter at `distance` pixels from its centre; `a` shapes the cubic one.
double filter_weight(ResizeMode mode, double a, double distance);

/// Along one axis, output `i` is the sum over `t < taps` of `weights[i * taps + t]` times input
/// `indices[i * taps + t]`. Indices are always in range. Nearest has one tap of weight 1, and
/// linear without antialiasing has two.
struct ResizeAxis {
  int64_t taps = 1;
  std::vector<int64_t> indices;
  std::vector<float> weights;
  /// The outputs that lie off the input and take the extrapolation value.
  std::vector<int64_t> outside;
  /// Whether the axis is left as it is. It then has one tap in every mode.
  bool identity = false;
};

/// Resizing is separable: apply the axes one after another, in any order.
struct ResizeGeometry {
  ResizeMode mode = ResizeMode::Nearest;
  Shape input;
  Shape output;
  std::vector<ResizeAxis> axes;  ///< One for each of the input's; none if the output is empty.
  bool extrapolates = false;     ///< Whether any axis has outputs `outside`.
  float extrapolation_value = 0;
};

/// Whether the node's opset and attributes give a meaning to its optional input `i`.
bool resize_reads(const Node& node, size_t i);

/// The tensors are the node's inputs 1 to 3: region, scales and sizes, or before opset 11 only
/// scales. Each may be null if it is omitted, empty or not read. Throws if they do not fit `input`.
ResizeGeometry resize_geometry(const Node& node, const Shape& input, const Tensor* first,
                               const Tensor* second, const Tensor* third);

/// `ResizeGeometry::output`, without the cost of the tables.
Shape resized_shape(const Node& node, const Shape& input, const Tensor* first, const Tensor* second,
                    const Tensor* third);

}  // namespace octet
