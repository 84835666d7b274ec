#pragma once

// A unit is a run of nodes that a device executes as one, so that no quantizer may stand inside it.

#include <vector>

#include "quant/common/profile.h"
#include "runtime/graph/uses.h"

namespace octet::quant {

struct Unit {
  std::vector<NodeId> nodes;    ///< In graph order. The first is the head, whose rule applies.
  std::vector<ValueId> inputs;  ///< The data that it reads: no constants, shapes or indices.
  std::vector<ValueId> outputs;
};

/// Puts every node in one unit. A unit comes after those that produce its inputs.
std::vector<Unit> find_units(const Graph& graph, const Uses& uses, const Profile& profile);

/// Whether all that follows the unit's head only scales and shifts.
bool is_linear(const Graph& graph, const Unit& unit);

/// How many of a node's leading inputs are data rather than parameters.
size_t data_input_count(const Node& node);

}  // namespace octet::quant
