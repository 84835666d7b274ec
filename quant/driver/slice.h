#pragma once

#include <set>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/graph/uses.h"

namespace octet::quant {

/// The part of a graph that computes `wanted` from the `known` values and the graph's inputs, with
/// the same value ids. Its inputs are those of them that it reads.
Graph slice(const Graph& graph, const std::set<ValueId>& known, std::vector<ValueId> wanted);

/// The same without any values, for `take_values` to fill in. Its cost is that of the part alone.
Graph slice_nodes(const Graph& graph, const Uses& uses, const std::set<ValueId>& known,
                  std::vector<ValueId> wanted);

}  // namespace octet::quant
