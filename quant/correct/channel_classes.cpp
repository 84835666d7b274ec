#include "quant/correct/channel_classes.h"

#include <algorithm>
#include <cmath>

#include "ops/passes/editor.h"
#include "ops/patterns/match_activation.h"
#include "quant/calibrate/moments.h"
#include "quant/common/disjoint_sets.h"
#include "quant/common/opsets.h"
#include "quant/correct/channel_errors.h"
#include "quant/place/fusion_units.h"
#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

using Channels = ChannelClasses::Channels;

/// Ends the name of what an added Mul reads.
constexpr const char* kUnscaled = "_unscaled";

/// Whether the node has constants of its own with which to supply a gain.
bool scales_each_channel(const Graph& graph, const Node& node) {
  const auto varies = [&](ValueId v) { return graph.constant(v) && graph.constant(v)->size() > 1; };
  return is_layer(node) || is_any(node, {"BatchNormalization", "LayerNormalization"}) ||
         (node.is("Mul") && std::ranges::any_of(node.inputs, varies));
}

/// Follows channels forward from the nodes that can scale them. A value that any reader cannot
/// follow or undo is fixed.
class ChannelTracer {
 public:
  ChannelTracer(const Graph& graph, const StatisticsTable& statistics, const Target& target)
      : graph_(graph), statistics_(statistics), target_(target), uses_(graph) {}

  ChannelClasses trace() {
    const std::map<NodeId, Layer> activations = fused_activations();
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      const NodeSettings settings = target_.settings(graph_, node);
      const bool untouchable = !settings.ignored.empty() || settings.input_range ||
                               settings.shares_weights || !node.domain.empty() ||
                               node.outputs.size() != 1;
      size_t followed = 0;
      if (const auto ended = activations.find(static_cast<NodeId>(i)); ended != activations.end()) {
        start(node.output(), ended->second.channel_axis, ended->second.channels());
        result_.multiplied.insert(node.output());
      } else if (!untouchable) {
        followed = follow(static_cast<NodeId>(i));
      }
      for (size_t input = followed; input < node.inputs.size(); ++input) fix(node.inputs[input]);
    }
    for (const ValueId output : graph_.outputs) fix(output);

    DisjointSets sets(result_.count);
    for (const auto& [a, b] : joins_) sets.join(a, b);
    for (auto& [value, channels] : result_.values) {
      for (size_t& id : channels.classes) id = sets.find(id);
    }
    return std::move(result_);
  }

 private:
  /// The last node of each activation, such as swish, that is fused with a layer and lets no gain
  /// through. A Mul after it would be fused as well.
  std::map<NodeId, Layer> fused_activations() const {
    std::map<NodeId, Layer> ends;
    if (!target_.profile.fused.contains("ScaleShift")) return ends;
    const auto bends = [&](NodeId id) {
      const Node& node = graph_[id];
      if (const auto bounds = clamp_bounds(graph_, node)) return bounds->low != 0;
      if (node.is("Mul")) return !graph_.constant(node.input(0)) && !graph_.constant(node.input(1));
      return is_any(node, {"Gelu", "HardSwish", "Swish"});
    };
    for (const Unit& unit : find_units(graph_, uses_, target_.profile)) {
      const Node& head = graph_[unit.nodes[0]];
      const std::optional<Layer> layer = as_layer(graph_, uses_, unit.nodes[0]);
      if (layer && InputMoments::supports(head) && target_.settings(graph_, head).ignored.empty() &&
          std::ranges::any_of(unit.nodes, bends) &&
          !scales_each_channel(graph_, graph_[unit.nodes.back()])) {
        ends.emplace(unit.nodes.back(), *layer);
      }
    }
    return ends;
  }

  const Channels* channels(ValueId value) const {
    const auto entry = result_.values.find(value);
    return entry == result_.values.end() ? nullptr : &entry->second;
  }

  /// Empty if unknown.
  Shape shape(ValueId value) const {
    const TensorStatistics* seen = statistics_.find(graph_[value].name);
    return seen ? seen->shape : Shape{};
  }

  /// Values inside a unit have no statistics, but they have the rank of the unit's output.
  size_t rank(ValueId value) const {
    while (shape(value).empty() && !uses_.consumers(value).empty() &&
           graph_[uses_.consumers(value)[0]].output() != ValueId::None) {
      value = graph_[uses_.consumers(value)[0]].output();
    }
    return shape(value).size();
  }

  void fix(ValueId value) {
    if (const Channels* traced = channels(value)) {
      for (const size_t id : traced->classes) joins_.emplace_back(id, ChannelClasses::kFixed);
    }
  }

  bool has_channels(ValueId value, int axis, size_t count) const {
    const Channels* traced = channels(value);
    return traced && traced->classes.size() == count && (traced->axis == axis || rank(value) == 2);
  }

  /// For a node whose constants can undo any gain on `input` and supply any on its output.
  size_t restart(const Node& node, ValueId input, int axis, size_t inputs, size_t outputs) {
    if (!has_channels(input, axis, inputs)) fix(input);
    start(node.output(), axis, outputs);
    return 2;
  }

  void start(ValueId value, int axis, size_t count) {
    Channels& fresh = result_.values[value] = {axis, {}};
    while (fresh.classes.size() < count) fresh.classes.push_back(result_.count++);
  }

  bool pass(const Node& node, ValueId input) {
    const Channels* traced = channels(input);
    if (traced) result_.values[node.output()] = *traced;
    return traced != nullptr;
  }

  bool constants_from(const Node& node, size_t first) const {
    return std::all_of(node.inputs.begin() + static_cast<ptrdiff_t>(first), node.inputs.end(),
                       [&](ValueId v) { return v == ValueId::None || graph_.constant(v); });
  }

  /// Returns how many of the leading inputs it accounted for.
  size_t follow(NodeId id) {
    const Node& node = graph_[id];
    const ValueId input = node.input(0);
    if (const std::optional<Layer> layer = as_layer(graph_, uses_, id)) {
      const bool plain_bias = node.input(2) == ValueId::None || layer->bias_node == id;
      if (!InputMoments::supports(node) || !plain_bias) return 0;
      return restart(node, input, layer->channel_axis, layer->input_channels(), layer->channels());
    }
    if (is_any(node, {"BatchNormalization", "LayerNormalization"})) {
      const Tensor* gamma = graph_.constant(node.input(1));
      if (!gamma || gamma->shape().size() != 1 || !constants_from(node, 1)) return 0;
      if (node.is("BatchNormalization"))
        return restart(node, input, 1, gamma->size(), gamma->size());
      const Tensor* beta = graph_.constant(node.input(2));
      if (!has_size(node.output(), -1, gamma->size())) return 0;
      if (beta && beta->shape() != gamma->shape()) return 0;
      return restart(node, input, -1, 0, gamma->size());
    }
    if (is_any(node, {"Add", "Mul", "Sub"})) return follow_arithmetic(node);
    if (node.is("Concat")) return follow_concat(node);
    if (is_any(node, {"Flatten", "Reshape", "Squeeze"})) return follow_flatten(node);
    if (node.is("Shape")) return 1;
    return is_homogeneous(node) && pass(node, input) ? 1 : 0;
  }

  bool has_size(ValueId value, int axis, size_t count) const {
    const Shape dims = shape(value);
    return dims.size() >= 2 && (axis == 1 ? dims[1] : dims.back()) == static_cast<int64_t>(count);
  }

  /// Whether scaling a channel of the first input scales just that channel of the output alike.
  bool is_homogeneous(const Node& node) {
    const Channels* traced = channels(node.input(0));
    if (!traced) return false;
    if (is_any(node, {"LeakyRelu", "PRelu", "Relu"})) return true;
    if (const auto bounds = clamp_bounds(graph_, node)) {
      const auto [low, high] = *bounds;
      if (low != 0 || !(high > 0)) return false;
      result_.ceilings[node.output()] = high;
      return true;
    }
    if (traced->axis != 1 || !has_size(node.output(), 1, traced->classes.size())) return false;
    if (node.is("ReduceMean")) return spares_channels(node);
    return is_any(node, {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize",
                         "Upsample"});
  }

  bool spares_channels(const Node& reduce) const {
    const std::span<const int64_t> listed = reduce.attributes.integers("axes");
    std::vector<float> axes(listed.begin(), listed.end());
    if (const Tensor* given = graph_.constant(reduce.input(1))) axes = to_floats(*given);
    const auto dims = static_cast<float>(rank(reduce.input(0)));
    return !axes.empty() && std::ranges::all_of(axes, [&](float axis) {
      return (axis < 0 ? axis + dims : axis) >= 2;
    });
  }

  /// The axis along which a constant varies when it is broadcast over `value`; 0 if neither.
  int broadcast_axis(const Tensor& constant, ValueId value) const {
    const Shape& dims = constant.shape();
    const size_t full = rank(value);
    const auto size = static_cast<int64_t>(constant.size());
    if (size <= 1 || dims.size() > full || constant.type() != DataType::Float32) return 0;
    if (dims.back() == size) return -1;
    return dims.size() + 1 >= full && dims[dims.size() + 1 - full] == size ? 1 : 0;
  }

  size_t follow_arithmetic(const Node& node) {
    // Of a map and a gate that is broadcast over it, the map carries the gain.
    const bool gate_first = shape(node.input(0)) != shape(node.output()) &&
                            shape(node.input(1)) == shape(node.output());
    const bool swapped = graph_.constant(node.input(0)) || !channels(node.input(0)) || gate_first;
    const ValueId a = node.input(swapped && !graph_.constant(node.input(1)) ? 1 : 0);
    const ValueId b = node.input(a == node.input(0) ? 1 : 0);
    if (const Tensor* constant = graph_.constant(b)) {
      const int axis = broadcast_axis(*constant, a);
      const size_t count = constant->size();
      if (node.is("Mul") && axis != 0) return restart(node, a, axis, count, count);
      const bool follows =
          node.is("Mul") ? constant->shape().empty() : axis != 0 && has_channels(a, axis, count);
      return follows && pass(node, a) ? 2 : 0;
    }
    const Channels* first = channels(a);
    if (!first || rank(a) != rank(node.output())) return 0;
    if (node.is("Mul")) {
      if (!has_size(node.output(), first->axis, first->classes.size())) return 0;
      fix(b);
    } else {
      if (!has_channels(b, first->axis, first->classes.size()) || rank(b) != rank(a)) return 0;
      for (size_t c = 0; c < first->classes.size(); ++c) {
        joins_.emplace_back(first->classes[c], channels(b)->classes[c]);
      }
    }
    pass(node, a);
    return 2;
  }

  size_t follow_concat(const Node& node) {
    if (node.attributes.integer("axis", 0) != 1) return 0;
    Channels joined{1, {}};
    for (const ValueId input : node.inputs) {
      const Shape dims = shape(input);
      if (dims.size() < 2 || dims[1] < 0) return 0;
      const auto count = static_cast<size_t>(dims[1]);
      if (has_channels(input, 1, count)) {
        const std::vector<size_t>& classes = channels(input)->classes;
        joined.classes.insert(joined.classes.end(), classes.begin(), classes.end());
      } else {
        fix(input);
        joined.classes.resize(joined.classes.size() + count, ChannelClasses::kFixed);
      }
    }
    result_.values[node.output()] = std::move(joined);
    return node.inputs.size();
  }

  /// From [N, C, 1, ...] to [N, C].
  size_t follow_flatten(const Node& node) {
    const Shape from = shape(node.input(0));
    const Shape to = shape(node.output());
    const bool only_drops_ones =
        from.size() >= 2 && to.size() == 2 && to[1] > 0 &&
        std::all_of(from.begin() + 2, from.end(), [](int64_t d) { return d == 1; });
    const bool follows =
        only_drops_ones && has_channels(node.input(0), 1, static_cast<size_t>(to[1]));
    return follows && pass(node, node.input(0)) ? 1 : 0;
  }

  const Graph& graph_;
  const StatisticsTable& statistics_;
  const Target& target_;
  const Uses uses_;
  ChannelClasses result_;
  std::vector<std::pair<size_t, size_t>> joins_;
};

void require_fit(bool fits) {
  if (!fits) fail(ErrorCode::InvalidModel, "the recorded channel gains do not fit the model");
}

/// Multiplies a constant input by `times` and divides it by `over`; either may be empty.
void scale_constant(Graph& graph, Node& node, size_t input, std::span<const float> times,
                    std::span<const float> over = {}) {
  const Tensor* constant = graph.constant(node.input(input));
  if (!constant || std::equal(times.begin(), times.end(), over.begin(), over.end())) return;
  Tensor scaled = constant->clone();
  const std::span<float> values = scaled.values<float>();
  require_fit((times.empty() || times.size() == values.size()) &&
              (over.empty() || over.size() == values.size()));
  for (size_t c = 0; c < times.size(); ++c) values[c] *= times[c];
  for (size_t c = 0; c < over.size(); ++c) values[c] /= over[c];
  node.inputs[input] = graph.add_constant(graph[node.inputs[input]].name, scaled);
}

void scale_weights(Graph& graph, const Layer& layer, std::vector<float> in,
                   std::vector<float> out) {
  Matrix matrix = layer.matrix();
  const Shape& shape = layer.weights.shape();
  const auto group_inputs = static_cast<size_t>(shape[1 - layer.weight_axis]);
  if (in.empty()) in.assign(group_inputs * layer.groups, 1);
  if (out.empty()) out.assign(matrix.rows, 1);
  require_fit(in.size() == group_inputs * layer.groups && out.size() == matrix.rows &&
              matrix.rows % layer.groups == 0);
  const size_t taps = matrix.columns / group_inputs;
  for (size_t r = 0; r < matrix.rows; ++r) {
    const float* gains = &in[r / (matrix.rows / layer.groups) * group_inputs];
    float* weight = matrix.row(r).data();
    for (size_t c = 0; c < group_inputs; ++c) {
      for (size_t tap = 0; tap < taps; ++tap) *weight++ *= out[r] / gains[c];
    }
  }
  ValueId& weights = graph[layer.node].inputs[1];
  weights = graph.add_constant(graph[weights].name, matrix.to_tensor(shape, layer.weight_axis));
}

/// The shape of a constant with one element for each channel of the layer that `value` comes from.
Shape channel_shape(const Graph& graph, const Uses& uses, ValueId value) {
  while (uses.producer(value) != NodeId::None) {
    if (const std::optional<Layer> layer = as_layer(graph, uses, uses.producer(value))) {
      std::vector<int64_t> dims(layer->weights.shape().size() - 1, 1);
      dims[0] = static_cast<int64_t>(layer->channels());
      return dims;
    }
    const Node& node = graph[uses.producer(value)];
    value = node.input(graph.constant(node.input(0)) ? 1 : 0);
    require_fit(value != ValueId::None);
  }
  require_fit(false);
  return {};
}

/// Puts a Mul by ones after each node that must give a gain, and can neither make nor pass one.
void add_multipliers(Graph& graph, const ChannelGains& gains) {
  const auto has_gains = [&](ValueId v) { return !gains_of(graph, v, gains).empty(); };
  const Uses uses(graph);
  std::map<NodeId, Shape> shapes;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (has_gains(node.output()) && !scales_each_channel(graph, node) &&
        std::ranges::none_of(node.inputs, has_gains)) {
      shapes[static_cast<NodeId>(i)] = channel_shape(graph, uses, node.output());
    }
  }
  Editor editor(graph, kQuantizedOpset);
  editor.sweep([&](NodeId id, Node& node) {
    if (!shapes.contains(id)) return;
    const Shape& shape = shapes.at(id);
    const Tensor ones = make_tensor(shape, std::vector<float>(shape[0], 1));
    const ValueId output = node.output();
    const ValueId unscaled = editor.add_value(output, kUnscaled);
    editor.set_output(node, 0, unscaled);
    editor.add_into("Mul", {unscaled, editor.add_constant(output, "_gains", ones)}, {output});
  });
  editor.finish();
}

}  // namespace

ChannelClasses find_channel_classes(const Graph& graph, const StatisticsTable& statistics,
                                    const Target& target) {
  return ChannelTracer(graph, statistics, target).trace();
}

std::vector<float> gains_of(const Graph& graph, ValueId value, const ChannelGains& gains) {
  const auto entry = value == ValueId::None ? gains.end() : gains.find(graph[value].name);
  if (entry == gains.end()) return {};
  std::vector<float> factors;
  for (const char step : entry->second) {
    factors.push_back(static_cast<float>(std::exp2((step - '0') / double{kStepsPerOctave})));
  }
  return factors;
}

void apply_gains(Graph& graph, const ChannelGains& gains) {
  add_multipliers(graph, gains);
  const Uses uses(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    Node& node = graph.nodes[i];
    const size_t data = graph.constant(node.input(0)) ? 1 : 0;
    const std::vector<float> in = gains_of(graph, node.input(data), gains);
    const std::vector<float> out = gains_of(graph, node.output(), gains);
    if (in.empty() && out.empty()) continue;
    if (const std::optional<Layer> layer = as_layer(graph, uses, static_cast<NodeId>(i))) {
      scale_weights(graph, *layer, in, out);
      scale_constant(graph, node, 2, out);
    } else if (is_any(node, {"BatchNormalization", "LayerNormalization"})) {
      scale_constant(graph, node, 1, out, in);
      scale_constant(graph, node, 2, out);
      scale_constant(graph, node, 3, in);
    } else if (is_any(node, {"Add", "Sub"})) {
      scale_constant(graph, node, 1 - data, out);
    } else if (node.is("Mul")) {
      scale_constant(graph, node, 1 - data, out, in);
    }
  }
}

ChannelGains drop_idle_gains(Graph& quantized, ChannelGains gains) {
  const Uses uses(quantized);
  std::set<NodeId> idle;
  for (size_t i = 0; i < quantized.nodes.size(); ++i) {
    const Node& node = quantized.nodes[i];
    if (!node.is("Mul")) continue;
    const ValueId value = node.output();
    const std::string name = quantized[value].name;
    const auto is_float_layer = [&](NodeId id) {
      return as_layer(quantized, uses, id).has_value();
    };
    if (!gains.contains(name) || quantized[node.input(0)].name != name + kUnscaled ||
        !std::ranges::all_of(uses.consumers(value), is_float_layer)) {
      continue;
    }
    std::vector<float> inverses = gains_of(quantized, value, gains);
    for (float& gain : inverses) gain = 1 / gain;
    for (const NodeId reader : uses.consumers(value)) {
      scale_weights(quantized, *as_layer(quantized, uses, reader), inverses, {});
    }
    gains.erase(name);
    idle.insert(static_cast<NodeId>(i));
  }
  if (idle.empty()) return gains;
  Editor editor(quantized, kQuantizedOpset);
  editor.sweep([&](NodeId id, const Node& node) {
    if (idle.contains(id)) editor.set_output(*editor.producer(node.input(0)), 0, node.output());
  });
  editor.finish();
  return gains;
}

}  // namespace octet::quant
