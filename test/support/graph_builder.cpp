#include "test/support/graph_builder.h"

#include <cmath>
#include <limits>

namespace octet::test {

std::string GraphBuilder::next_name() const {
  return std::string("v").append(std::to_string(graph_.values.size()));
}

ValueId GraphBuilder::input(DataType type, const Shape& shape) {
  const ValueId id = graph_.add_value(next_name());
  graph_[id].type = type;
  graph_[id].shape = shape;
  graph_[id].dim_names.resize(shape.size());
  graph_.inputs.push_back(id);
  return id;
}

ValueId GraphBuilder::constant(Tensor tensor) {
  return graph_.add_constant(next_name(), std::move(tensor));
}

ValueId GraphBuilder::node(const std::string& op_type, std::vector<ValueId> inputs,
                           Attributes attributes) {
  return node_with_outputs(1, op_type, std::move(inputs), std::move(attributes))[0];
}

std::vector<ValueId> GraphBuilder::node_with_outputs(size_t outputs, const std::string& op_type,
                                                     std::vector<ValueId> inputs,
                                                     Attributes attributes) {
  Node node{op_type, std::move(inputs), {}, std::move(attributes), opset_};
  if (const size_t dot = op_type.rfind('.'); dot != std::string::npos) {
    node.domain = op_type.substr(0, dot);
    node.op_type = op_type.substr(dot + 1);
    node.opset = 1;
  }
  for (size_t i = 0; i < outputs; ++i) node.outputs.push_back(graph_.add_value(next_name()));
  return graph_.nodes.emplace_back(std::move(node)).outputs;
}

Graph GraphBuilder::finish(std::vector<ValueId> outputs) const {
  Graph graph = graph_;
  graph.outputs = std::move(outputs);
  return graph;
}

Tensor random_floats(std::mt19937& random, const Shape& shape, float low, float high) {
  Tensor tensor(DataType::Float32, shape);
  std::uniform_real_distribution<float> distribution(low, high);
  for (float& value : tensor.values<float>()) value = distribution(random);
  return tensor;
}

Tensor random_bytes(std::mt19937& random, DataType type, const Shape& shape) {
  Tensor tensor(type, shape);
  auto* bytes = static_cast<uint8_t*>(tensor.data());
  for (size_t i = 0; i < tensor.size(); ++i) bytes[i] = static_cast<uint8_t>(random());
  return tensor;
}

double max_difference(const Tensor& a, const Tensor& b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (a.type() != b.type() || a.shape() != b.shape()) return kInfinity;
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const double x = number_at(a, i);
    const double y = number_at(b, i);
    if (std::isnan(x) != std::isnan(y)) return kInfinity;
    if (x != y && !std::isnan(x)) largest = std::max(largest, std::fabs(x - y));
  }
  return largest;
}

}  // namespace octet::test
