#include "runtime/graph/uses.h"

namespace octet {

Uses::Uses(const Graph& graph)
    : producers_(graph.values.size(), NodeId::None),
      consumers_(graph.values.size()),
      exposed_(graph.values.size()) {
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const auto id = static_cast<NodeId>(i);
    for (const ValueId input : graph[id].inputs) {
      if (input != ValueId::None) consumers_[index_of(input)].push_back(id);
    }
    for (const ValueId output : graph[id].outputs) {
      if (output != ValueId::None) producers_[index_of(output)] = id;
    }
  }
  for (const ValueId output : graph.outputs) expose(output);
}

NodeId Uses::producer(ValueId value) const {
  return value == ValueId::None ? NodeId::None : producers_[index_of(value)];
}

NodeId Uses::sole_consumer(ValueId value) const {
  const auto readers = consumers(value);
  return readers.size() == 1 && !exposed(value) ? readers[0] : NodeId::None;
}

}  // namespace octet
