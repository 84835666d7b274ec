#pragma once

// Where the quantizers of a float graph go. It holds no numbers: those are in parameters.h.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "quant/profile.h"
#include "runtime/graph.h"

namespace octet::quant {

/// One scale and zero point, and the activations that use them.
struct Quantizer {
  Scheme scheme;
  /// In graph order. Each gets its own QuantizeLinear and DequantizeLinear.
  std::vector<ValueId> tensors;
  /// Those whose values decide the range; the rest are made out of these by MaxPool, Concat and
  /// the like. A lone source's range may be clipped freely.
  std::vector<ValueId> sources;
};

/// One input of one node.
struct Port {
  NodeId node = NodeId::None;
  size_t input = 0;

  auto operator<=>(const Port&) const = default;
};

enum class LayerMode {
  Static,      ///< The other operand has a calibrated quantizer.
  Dynamic,     ///< The other operand is quantized on each run, by DynamicQuantizeLinear.
  WeightOnly,  ///< A Gather's table, a recurrent weight or a lone weight.
};

/// A constant operand that becomes integers. A weight that two nodes read is two layers.
struct Layer {
  NodeId node = NodeId::None;
  size_t weight_input = 1;
  Scheme scheme;
  /// The weight's axis of output channels, which has the scales if `scheme.per_channel`.
  size_t axis = 0;
  LayerMode mode = LayerMode::Static;
  /// The index of the other operand's quantizer, for a static layer.
  std::optional<size_t> input_quantizer;
  /// The length of `LayerParameters::bias`; 0 if the layer cannot take one.
  int64_t bias_channels = 0;
  /// Where the graph has that bias: the node's input 2, or an operand of the Add after a MatMul.
  std::optional<Port> bias;
  bool integer_bias = true;
};

struct BodyPlacement;

struct Placement {
  std::vector<Quantizer> quantizers;  ///< In graph order of their first tensors.
  std::vector<Layer> layers;          ///< In graph order.
  /// The inputs that read a tensor through its quantizer. The others, and the graph's outputs
  /// unless listed below, get the float values.
  std::set<Port> reads;
  std::set<ValueId> quantized_outputs;
  /// The nodes that run on integers, in groups with no quantizer inside, such as Conv, Relu.
  std::vector<std::vector<NodeId>> groups;
  /// Why a node that the profile always quantizes is not.
  std::map<NodeId, std::string> float_reasons;
  std::vector<BodyPlacement> bodies;

  /// The index of the tensor's quantizer.
  std::optional<size_t> quantizer_of(ValueId tensor) const;
};

/// The placement inside a subgraph of If, Loop or Scan.
struct BodyPlacement {
  NodeId node = NodeId::None;
  std::string attribute;
  Placement placement;
};

/// What replaces the profile's choice for one node.
struct NodeSchemes {
  std::optional<Scheme> activations;  ///< Of the quantizers that it reads.
  std::optional<Scheme> weights;
};

/// A node's identity across subgraphs and edits: the name of its first output that has one.
const std::string& node_key(const Graph& graph, const Node& node);

struct PlacementOptions {
  Profile profile;
  /// The reason for each node that is to get no quantizer on its account, by `node_key`.
  std::map<std::string, std::string> float_nodes = {};
  std::map<std::string, NodeSchemes> overrides = {};  ///< By `node_key`.
  /// No calibrated quantizers: layers are dynamic or weight-only.
  bool dynamic = false;
};

/// `graph` must have been through `prepare`. The result is valid while its nodes stay in place;
/// constants may change.
Placement place(const Graph& graph, const PlacementOptions& options);

}  // namespace octet::quant
