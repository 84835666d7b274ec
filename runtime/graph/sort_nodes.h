#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// Puts the nodes in topological order, moving a node only to bring it before its first reader.
/// Throws, naming a node on the cycle, if there is no such order.
void sort_nodes(Graph& graph);

}  // namespace octet
