#pragma once

// A layer is a Conv, ConvTranspose, Gemm or MatMul. This is one view of them all.

#include <optional>
#include <vector>

#include "ops/common/shapes.h"
#include "ops/op.h"
#include "runtime/graph/graph.h"
#include "runtime/graph/uses.h"

namespace octet::quant {

inline bool is_layer(const Node& node) { return has_trait(node, Trait::Layer); }

/// A negative axis counts from the end. A tensor without that axis has one channel.
AxisSplit split_channels(const Shape& shape, int axis);

/// A tensor with one row for each index along an axis.
struct Matrix {
  Matrix(const Tensor& tensor, int axis);

  std::span<float> row(size_t r) { return {values.data() + r * columns, columns}; }
  std::span<const float> row(size_t r) const { return {values.data() + r * columns, columns}; }
  /// The inverse of the constructor.
  Tensor to_tensor(const Shape& shape, int axis) const;

  size_t rows;
  size_t columns;
  std::vector<float> values;
};

/// A layer whose second input is constant float weights.
struct Layer {
  NodeId node = NodeId::None;
  Tensor weights = {};
  int weight_axis = 0;  ///< The one that indexes output channels.
  size_t groups = 1;
  int channel_axis = 1;  ///< Of the input and the output: 1, or -1 for MatMul.
  /// The node with a constant bias for each channel: the layer itself, or the Add after a MatMul.
  NodeId bias_node = NodeId::None;
  size_t bias_input = 0;

  size_t channels() const { return static_cast<size_t>(weights.shape()[weight_axis]); }
  /// Not for ConvTranspose.
  size_t input_channels() const {
    return static_cast<size_t>(weights.shape()[1 - weight_axis]) * groups;
  }
  Matrix matrix() const { return {weights, weight_axis}; }
  /// Empty without a bias.
  std::vector<float> bias(const Graph& graph) const;
};

std::optional<Layer> as_layer(const Graph& graph, const Uses& uses, NodeId node);

}  // namespace octet::quant
