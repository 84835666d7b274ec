#pragma once

// Where quantizers go, as a target profile dictates.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "quant/calibrate/statistics.h"
#include "quant/common/profile.h"

namespace octet::quant {

/// What the user, or the rest of the model, asks of one node.
struct NodeSettings {
  std::string ignored;  ///< Why it is to stay in float; empty unless it is.
  std::optional<bool> per_channel;
  std::optional<Range> input_range;
  /// Whether other nodes have the same weights. Those are stored once only if no correction makes
  /// them differ.
  bool shares_weights = false;
  /// Whether those are both a table and a product with an output for each of its rows.
  bool tied = false;
};

struct Target {
  Profile profile;
  /// By `node_key`.
  std::map<std::string, NodeSettings> nodes = {};

  NodeSettings settings(const Graph& graph, const Node& node) const;
};

/// One scale and zero point, shared by values that hold the same numbers.
struct Quantizer {
  std::vector<ValueId> values;
  /// Those that something computes with. The range must cover these; the others only pass by.
  std::vector<ValueId> measured;
  /// Outside this, the operator that reads the quantizer gives the same result anyway.
  std::optional<Range> useful;
  std::optional<Range> fixed;
};

struct Placement {
  std::vector<Quantizer> quantizers;
  /// The nodes that read a value through its quantizer. Any other reads it in float.
  std::set<std::pair<NodeId, ValueId>> reads;
  /// The values that a quantized node writes as integers although nothing may need them so.
  std::set<ValueId> forced;
  /// The quantized layers, lookups and recurrent nodes, in graph order.
  std::vector<NodeId> layers;
  /// The layers that compute in float, from weights that are stored as integers.
  std::set<NodeId> only_weights;
  /// By node label, why a layer is left in float.
  std::map<std::string, std::string> float_layers;
};

/// Only values that have statistics are quantized.
Placement place_quantizers(const Graph& graph, const StatisticsTable& statistics,
                           const Target& target);

/// Whether this is a Gather of rows or a recurrent node, with constant float weights.
bool has_weights_to_store(const Graph& graph, const Node& node);

/// The names of the values, in subgraphs too, that no quantizer could stand on.
std::set<std::string> fused_values(const Graph& graph, const Profile& profile);

}  // namespace octet::quant
