#include "runtime/graph/renumber.h"

namespace octet {

std::vector<ValueId> take_values(Graph& graph, std::span<const Value> all) {
  std::vector<ValueId> old_ids;
  std::vector<ValueId> new_ids(all.size(), ValueId::None);
  const auto renumber = [&](std::vector<ValueId>& values) {
    for (ValueId& value : values) {
      if (value == ValueId::None) continue;
      ValueId& id = new_ids[index_of(value)];
      if (id == ValueId::None) {
        id = static_cast<ValueId>(old_ids.size());
        old_ids.push_back(value);
      }
      value = id;
    }
  };
  renumber(graph.inputs);
  for (Node& node : graph.nodes) {
    renumber(node.inputs);
    renumber(node.outputs);
  }
  renumber(graph.outputs);
  graph.values.reserve(old_ids.size());
  for (const ValueId value : old_ids) graph.values.push_back(all[index_of(value)]);
  graph.nodes.shrink_to_fit();
  return old_ids;
}

}  // namespace octet
