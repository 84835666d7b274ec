#pragma once

#include <octet/quantize.h>

#include <set>
#include <string>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// The `node_key` of each node that matches, in bodies too. Throws if none does.
std::set<std::string> select_nodes(const Graph& graph, const NodeSelector& selector);

/// Makes the nodes with these keys read float inputs and weights and write float outputs, in a
/// graph of the QDQ form. A quantizer stays wherever another node needs it. Returns whether
/// anything changed.
bool strip_quantizers(Graph& graph, const std::set<std::string>& keys);

}  // namespace octet::quant
