#pragma once

// Walks that descend into the bodies of If, Loop and Scan.

#include <functional>
#include <string>

#include "runtime/graph/graph.h"

namespace octet {

/// Calls `visit` on the graph and on every graph inside it.
void visit_graphs(const Graph& graph, const std::function<void(const Graph&)>& visit);

/// Replaces each of the node's bodies with an edited copy.
void edit_bodies(Node& node, const std::function<void(Graph&)>& edit);

/// Calls `edit` on the graph and then on every graph inside it.
void edit_graphs(Graph& graph, const std::function<void(Graph&)>& edit);

/// Tells a node from every other in a prepared model: the name of its first output.
std::string node_key(const Graph& graph, const Node& node);

}  // namespace octet
