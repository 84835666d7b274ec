#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/shape_table.h"

namespace octet {

Graph specialize(const Graph& graph, std::span<const TensorInfo> inputs) {
  ShapeTable shapes(graph);
  shapes.update(inputs);
  Graph result = shapes.remaining_graph();
  for (size_t i = 0; i < result.values.size(); ++i) {
    const auto id = static_cast<ValueId>(i);
    if (shapes.has_shape(id)) result[id].shape = shapes[id];
    if (shapes.share(id)) result[id].constant = *shapes.share(id);
  }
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
