#include "quant/driver/slice.h"

namespace octet::quant {

Graph slice_nodes(const Graph& graph, const Uses& uses, const std::set<ValueId>& known,
                  std::vector<ValueId> wanted) {
  std::set<NodeId> nodes;
  std::set<ValueId> inputs;
  for (std::vector<ValueId> open = wanted; !open.empty();) {
    const ValueId value = open.back();
    open.pop_back();
    if (value == ValueId::None || graph.constant(value)) continue;
    const NodeId producer = known.contains(value) ? NodeId::None : uses.producer(value);
    if (producer == NodeId::None) {
      inputs.insert(value);
    } else if (nodes.insert(producer).second) {
      open.insert(open.end(), graph[producer].inputs.begin(), graph[producer].inputs.end());
    }
  }
  Graph part{graph.name, {}, {}, {}, std::move(wanted)};
  for (const NodeId id : nodes) {
    for (const ValueId output : graph[id].outputs) inputs.erase(output);
    part.nodes.push_back(graph[id]);
  }
  part.inputs.assign(inputs.begin(), inputs.end());
  return part;
}

Graph slice(const Graph& graph, const std::set<ValueId>& known, std::vector<ValueId> wanted) {
  Graph part = slice_nodes(graph, Uses(graph), known, std::move(wanted));
  part.values = graph.values;
  return part;
}

}  // namespace octet::quant
