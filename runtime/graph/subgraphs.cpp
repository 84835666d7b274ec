#include "runtime/graph/subgraphs.h"

namespace octet {

using Body = std::shared_ptr<const Graph>;

std::vector<Body> bodies_of(const Node& node) {
  std::vector<Body> bodies;
  for (const auto& [name, attribute] : node.attributes.entries()) {
    if (const Body* body = std::get_if<Body>(&attribute)) bodies.push_back(*body);
  }
  return bodies;
}

bool any_graph(const Graph& graph, const std::function<bool(const Graph&)>& test) {
  bool found = false;
  visit_graphs(graph, [&](const Graph& each) { found = found || test(each); });
  return found;
}

void visit_graphs(const Graph& graph, const std::function<void(const Graph&)>& visit) {
  visit(graph);
  for (const Node& node : graph.nodes) {
    for (const Body& body : bodies_of(node)) visit_graphs(*body, visit);
  }
}

void edit_bodies(Node& node, const std::function<void(Graph&)>& edit) {
  for (const auto& [name, attribute] : node.attributes.entries()) {
    if (const Body* body = std::get_if<Body>(&attribute)) {
      const auto copy = std::make_shared<Graph>(**body);
      edit(*copy);
      node.attributes.set(name, Body(copy));
    }
  }
}

void edit_graphs(Graph& graph, const std::function<void(Graph&)>& edit) {
  edit(graph);
  for (Node& node : graph.nodes) edit_bodies(node, [&](Graph& body) { edit_graphs(body, edit); });
}

}  // namespace octet
