#pragma once

// Walks that descend into the bodies of If, Loop and Scan.

#include <functional>
#include <memory>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

/// The graphs among the node's attributes.
std::vector<std::shared_ptr<const Graph>> bodies_of(const Node& node);

inline bool has_bodies(const Node& node) { return !bodies_of(node).empty(); }

/// Whether `test` holds for the graph or for one inside it.
bool any_graph(const Graph& graph, const std::function<bool(const Graph&)>& test);

/// Calls `visit` on the graph and on every graph inside it.
void visit_graphs(const Graph& graph, const std::function<void(const Graph&)>& visit);

/// Replaces each of the node's bodies with an edited copy.
void edit_bodies(Node& node, const std::function<void(Graph&)>& edit);

/// Calls `edit` on the graph and then on every graph inside it.
void edit_graphs(Graph& graph, const std::function<void(Graph&)>& edit);

}  // namespace octet
