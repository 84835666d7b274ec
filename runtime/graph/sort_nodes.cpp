#include "runtime/graph/sort_nodes.h"

#include "runtime/fail.h"

namespace octet {

void sort_nodes(Graph& graph) {
  std::vector<NodeId> producers(graph.values.size(), NodeId::None);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const ValueId output : graph.nodes[i].outputs) {
      if (output != ValueId::None) producers[index_of(output)] = static_cast<NodeId>(i);
    }
  }

  // A depth-first search with its own stack, since a chain may be as long as the graph.
  enum class State : uint8_t { Unseen, Open, Placed };
  struct Visit {
    NodeId node;
    size_t next_input;
  };
  std::vector<State> states(graph.nodes.size(), State::Unseen);
  std::vector<Visit> stack;
  const auto visit = [&](NodeId node) {
    if (node == NodeId::None || states[index_of(node)] == State::Placed) return;
    if (states[index_of(node)] == State::Open) {
      fail(ErrorCode::InvalidModel, "the graph has a cycle through {}",
           describe(graph, graph[node]));
    }
    states[index_of(node)] = State::Open;
    stack.push_back({node, 0});
  };

  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    visit(static_cast<NodeId>(i));
    while (!stack.empty()) {
      Visit& top = stack.back();
      Node& node = graph[top.node];
      if (top.next_input < node.inputs.size()) {
        const ValueId input = node.inputs[top.next_input++];
        if (input != ValueId::None) visit(producers[index_of(input)]);
      } else {
        states[index_of(top.node)] = State::Placed;
        sorted.push_back(std::move(node));
        stack.pop_back();
      }
    }
  }
  graph.nodes = std::move(sorted);
}

}  // namespace octet
