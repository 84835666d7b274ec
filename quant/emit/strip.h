#pragma once

#include <set>
#include <string>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// Makes the nodes with these keys read float inputs and weights and write float outputs, in a
/// graph of the QDQ form. A quantizer stays wherever another node needs it. Returns whether
/// anything changed.
bool strip_quantizers(Graph& graph, const std::set<std::string>& keys);

}  // namespace octet::quant
