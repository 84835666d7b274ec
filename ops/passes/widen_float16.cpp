#include <algorithm>

#include "ops/common/elements.h"
#include "ops/passes/editor.h"
#include "ops/passes/expand_operators.h"
#include "runtime/graph/sort_nodes.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/graph/uses.h"

namespace octet {
namespace {

constexpr auto kHalf = static_cast<int64_t>(DataType::Float16);
constexpr auto kSingle = static_cast<int64_t>(DataType::Float32);

bool is_half_attribute(const Attributes::Entry& entry) {
  const auto& [name, value] = entry;
  if (const auto* tensor = std::get_if<Tensor>(&value)) return tensor->type() == DataType::Float16;
  const auto* code = std::get_if<int64_t>(&value);
  return code && *code == kHalf &&
         (name == "to" || name == "dtype" || name == "output_dtype" || name == "output_datatype");
}

bool mentions_half(const Graph& graph) {
  const auto has_attribute = [](const Node& node) {
    const auto& entries = node.attributes.entries();
    return std::ranges::any_of(entries, is_half_attribute);
  };
  return std::ranges::any_of(graph.values,
                             [](const Value& value) { return value.type == DataType::Float16; }) ||
         std::ranges::any_of(graph.nodes, has_attribute);
}

bool reinterprets_bits(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is("BitCast"); });
}

Tensor widened(const Tensor& tensor) {
  Tensor result(DataType::Float32, tensor.shape());
  convert_elements(tensor, result);
  return result;
}

bool only_rounds(const Graph& graph, const Uses& uses, const Node& node) {
  if (!node.is("Cast") || node.output() == ValueId::None) return false;
  return !uses.exposed(node.output()) &&
         std::ranges::all_of(uses.consumers(node.output()),
                             [&](NodeId id) { return graph[id].is("Cast"); });
}

// Widens everything, the graph's own inputs and outputs included.
void widen_all(Graph& graph) {
  for (Value& value : graph.values) {
    if (value.type != DataType::Float16) continue;
    value.type = DataType::Float32;
    if (value.constant.defined()) value.constant = widened(value.constant);
  }
  const Uses uses(graph);
  for (Node& node : graph.nodes) {
    edit_bodies(node, widen_all);
    if (only_rounds(graph, uses, node)) continue;
    for (const Attributes::Entry& entry : node.attributes.entries()) {
      if (!is_half_attribute(entry)) continue;
      const auto* tensor = std::get_if<Tensor>(&entry.second);
      node.attributes.set(entry.first, tensor ? Attribute(widened(*tensor)) : Attribute(kSingle));
    }
  }
}

}  // namespace

void widen_float16(Graph& graph) {
  const auto is_untyped = [&](ValueId id) { return graph[id].type == DataType::Undefined; };
  if (!any_graph(graph, mentions_half) || any_graph(graph, reinterprets_bits) ||
      std::ranges::any_of(graph.outputs, is_untyped)) {
    return;
  }

  // The nodes get a float32 twin of each float16 input and output.
  std::map<ValueId, ValueId> twins;
  std::vector<Node> casts;
  const auto add_twin = [&](ValueId edge, bool is_input) {
    if (graph[edge].type != DataType::Float16 || twins.contains(edge)) return;
    const std::string name = graph[edge].name + "#float32";
    const ValueId twin = graph.constant(edge)
                             ? graph.add_constant(name, std::exchange(graph[edge].constant, {}))
                             : graph.add_value(name);
    twins[edge] = twin;
    casts.push_back(is_input ? Node{"Cast", {edge}, {twin}, {{"to", kSingle}}, kRewriteOpset}
                             : Node{"Cast", {twin}, {edge}, {{"to", kHalf}}, kRewriteOpset});
  };
  for (const ValueId input : graph.inputs) add_twin(input, true);
  for (const ValueId output : graph.outputs) add_twin(output, false);
  for (Node& node : graph.nodes) {
    for (std::vector<ValueId>* list : {&node.inputs, &node.outputs}) {
      for (ValueId& id : *list) {
        if (const auto twin = twins.find(id); twin != twins.end()) id = twin->second;
      }
    }
  }

  // Exposing the twins keeps a Cast that makes one from passing for mere rounding.
  const size_t outputs = graph.outputs.size();
  for (const auto& [edge, twin] : twins) graph.outputs.push_back(twin);
  widen_all(graph);
  graph.outputs.resize(outputs);

  for (const auto& [edge, twin] : twins) graph[edge].type = DataType::Float16;
  graph.nodes.insert(graph.nodes.end(), casts.begin(), casts.end());
  sort_nodes(graph);
}

}  // namespace octet
