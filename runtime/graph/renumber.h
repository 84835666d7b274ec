#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// Gives a graph that has no values yet, and whose ids index `all`, only the values that it uses.
/// Returns their old ids. Every matching copies a graph's values, so unused ones add up.
std::vector<ValueId> take_values(Graph& graph, std::span<const Value> all);

}  // namespace octet
