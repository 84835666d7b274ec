#include <algorithm>

#include "ops/passes/folding.h"
#include "ops/passes/passes.h"
#include "runtime/fail.h"

namespace octet {
namespace {

void describe_value(Value& value, const TensorInfo& info) {
  if (info.type == DataType::Undefined) {
    value.type = DataType::Undefined;
    value.shape.reset();
    return;
  }
  if (value.type != DataType::Undefined && value.type != info.type) {
    fail(ErrorCode::InvalidModel, "its output '{}' is {}, but the model declares the type {}",
         value.name, to_string(info.type), to_string(value.type));
  }
  info.shape.elements();  // Throws on a negative or overflowing shape.
  value.type = info.type;
  value.shape = info.shape;
}

// Describes the node's outputs, and returns whether it made constants of them.
bool specialize_node(Graph& graph, const Node& node, ConstantFolder& folder) {
  const OpDef* op = find_op(node);
  if (!op) fail(ErrorCode::Unsupported, "the operator is not supported");
  std::vector<TensorInfo> outputs(node.outputs.size());
  std::vector<Tensor> results;
  if (const auto inputs = input_infos(graph, node)) {
    op->infer({node, *inputs, outputs});
    if (op->has(Trait::ShapeOnly) || ConstantFolder::is_foldable(graph, node, *op)) {
      results = folder.fold(node, *op, *inputs, outputs);
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] == ValueId::None) continue;
    Value& value = graph[node.outputs[i]];
    if (!results.empty()) {
      outputs[i] = {results[i].type(), results[i].shape()};
      value.constant = std::move(results[i]);
    }
    describe_value(value, outputs[i]);
  }
  return !results.empty();
}

}  // namespace

Graph specialize(const Graph& graph, std::span<const TensorInfo> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail(ErrorCode::InvalidModel, "graph '{}' takes {} input(s), but is given {}", graph.name,
         graph.inputs.size(), inputs.size());
  }
  Graph result{graph.name, graph.values, {}, graph.inputs, graph.outputs};
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& value = result[graph.inputs[i]];
    value.type = DataType::Undefined;
    describe_value(value, inputs[i]);
  }
  ConstantFolder folder;
  result.nodes.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    try {
      if (!specialize_node(result, node, folder)) result.nodes.push_back(node);
    } catch (const Error& error) {
      fail_within(describe(graph, node), error);
    }
  }
  remove_dead_nodes(result);
  return result;
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const auto is_needed = [&](ValueId id) { return id != ValueId::None && needed[index_of(id)]; };
  const auto is_dead = [&](const Node& node) {
    return std::none_of(node.outputs.begin(), node.outputs.end(), is_needed);
  };
  for (const ValueId output : graph.outputs) needed[index_of(output)] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    for (const ValueId input : node->inputs) {
      if (input != ValueId::None) needed[index_of(input)] = true;
    }
  }
  std::erase_if(graph.nodes, is_dead);
  for (size_t i = 0; i < graph.values.size(); ++i) {
    if (!needed[i]) graph.values[i].constant = {};
  }
}

}  // namespace octet
