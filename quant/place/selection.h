#pragma once

#include <octet/quantize.h>

#include <set>
#include <string>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// Tells a node from every other in a prepared model: the name of its first output.
std::string node_key(const Graph& graph, const Node& node);

/// The `node_key` of each node that matches, in bodies too. Throws if none does.
std::set<std::string> select_nodes(const Graph& graph, const NodeSelector& selector);

}  // namespace octet::quant
