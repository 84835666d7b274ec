#include "quant/common/layer.h"

#include <algorithm>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

void find_bias(const Graph& graph, const Uses& uses, Layer& layer) {
  const auto try_input = [&](NodeId node, size_t input) {
    const Tensor* bias = graph.constant(graph[node].input(input));
    if (bias && bias->shape() == Shape{static_cast<int64_t>(layer.channels())}) {
      layer.bias_node = node;
      layer.bias_input = input;
    }
  };
  const Node& node = graph[layer.node];
  if (!node.is("MatMul")) return try_input(layer.node, 2);
  const NodeId next = uses.sole_consumer(node.output());
  if (next == NodeId::None || !graph[next].is("Add")) return;
  try_input(next, 0);
  try_input(next, 1);
}

}  // namespace

AxisSplit split_channels(const Shape& shape, int axis) {
  const int64_t index = axis < 0 ? axis + std::ssize(shape) : axis;
  if (index < 0 || index >= std::ssize(shape)) return {{shape.elements(), 1}, 1};
  return {shape, static_cast<size_t>(index)};
}

Matrix::Matrix(const Tensor& tensor, int axis) : values(tensor.size()) {
  const AxisSplit split = split_channels(tensor.shape(), axis);
  rows = static_cast<size_t>(split.length);
  columns = static_cast<size_t>(split.lines());
  const float* source = tensor.values<float>().data();
  for (int64_t o = 0; o < split.outer; ++o) {
    for (size_t r = 0; r < rows; ++r, source += split.inner) {
      std::copy_n(source, split.inner, row(r).data() + o * split.inner);
    }
  }
}

Tensor Matrix::to_tensor(const Shape& shape, int axis) const {
  Tensor tensor(DataType::Float32, shape);
  const AxisSplit split = split_channels(shape, axis);
  float* target = tensor.values<float>().data();
  for (int64_t o = 0; o < split.outer; ++o) {
    for (size_t r = 0; r < rows; ++r) {
      target = std::copy_n(row(r).data() + o * split.inner, split.inner, target);
    }
  }
  return tensor;
}

std::vector<float> Layer::bias(const Graph& graph) const {
  if (bias_node == NodeId::None) return {};
  return to_floats(*graph.constant(graph[bias_node].input(bias_input)));
}

std::optional<Layer> as_layer(const Graph& graph, const Uses& uses, NodeId id) {
  const Node& node = graph[id];
  const Tensor* weights = is_layer(node) ? graph.constant(node.input(1)) : nullptr;
  if (!weights || weights->type() != DataType::Float32 || weights->size() == 0) return std::nullopt;
  Layer layer{id, *weights};
  const size_t rank = weights->shape().size();
  if (is_any(node, {"Gemm", "MatMul"})) {
    if (rank != 2) return std::nullopt;
    layer.weight_axis = node.attributes.integer("transB", 0) ? 0 : 1;
    layer.channel_axis = node.is("MatMul") ? -1 : 1;
  } else {
    const int64_t groups = node.attributes.integer("group", 1);
    if (rank < 3 || groups < 1 || weights->shape()[0] % groups != 0) return std::nullopt;
    layer.weight_axis = node.is("Conv") ? 0 : 1;
    layer.groups = static_cast<size_t>(groups);
  }
  find_bias(graph, uses, layer);
  return layer;
}

}  // namespace octet::quant
