#include "quant/place/placement.h"

#include <algorithm>
#include <cmath>

#include "ops/passes/quantization_rules.h"
#include "ops/patterns/match_activation.h"
#include "quant/common/disjoint_sets.h"
#include "quant/common/layer.h"
#include "quant/place/fusion_units.h"
#include "quant/place/selection.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

/// The inputs beyond which an activation is flat: exactly, or to well within `output_step`, which
/// is 0 for a float output.
std::optional<Range> responsive_range(const Graph& graph, const Node& node, float output_step) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (output_step > 0 && is_any(node, {"Sigmoid", "Tanh"})) {
    // Past x, Sigmoid is within e^-x of its limit, and Tanh within 2e^-2x.
    const float error = output_step / 8;
    const float reach = node.is("Sigmoid") ? -std::log(error) : -std::log(error / 2) / 2;
    return Range{-reach, reach};
  }
  if (node.is("HardSwish")) return Range{-3, kInfinity};
  if (node.is("HardSigmoid")) {
    const float alpha = node.attributes.real("alpha", 0.2f);
    const float beta = node.attributes.real("beta", 0.5f);
    if (alpha > 0) return Range{-beta / alpha, (1 - beta) / alpha};
  }
  const std::optional<Bounds> bounds = clamp_bounds(graph, node);
  return bounds ? std::optional(Range{bounds->low, bounds->high}) : std::nullopt;
}

bool only_arranges(const Node& node) {
  return has_trait(node, Trait::Reshapes) || is_any(node, {"Concat", "Transpose"});
}

/// Decides in three sweeps: forward, which values could be had as integers; backward, which
/// units are quantized and so demand integers; and last, which values share a scale.
class Placer {
 public:
  Placer(const Graph& graph, const StatisticsTable& statistics, const Target& target)
      : graph_(graph),
        statistics_(statistics),
        target_(target),
        uses_(graph),
        units_(find_units(graph, uses_, target.profile)),
        unit_of_(graph.nodes.size()),
        active_(units_.size()),
        available_(graph.values.size()),
        quantized_(graph.values.size()),
        leaves_(graph.values.size()) {
    for (size_t u = 0; u < units_.size(); ++u) {
      for (const NodeId node : units_[u].nodes) unit_of_[index_of(node)] = u;
      rules_.push_back(rule_for(units_[u]));
    }
  }

  Placement place() {
    find_available();
    find_leaving();
    for (size_t u = units_.size(); u-- > 0;) {
      if (is_quantized(u)) activate(u);
    }
    std::reverse(placement_.layers.begin(), placement_.layers.end());
    spare_float_copies();
    make_quantizers();
    return std::move(placement_);
  }

 private:
  const Node& head(size_t unit) const { return graph_[units_[unit].nodes[0]]; }

  /// A tensor that was always empty, or always zero, gives no hint of its range. But the zeros of
  /// a Relu are what it made of data that it did see.
  bool measured(ValueId value) const {
    const TensorStatistics* statistics = statistics_.find(graph_[value].name);
    if (!statistics || statistics->range.empty()) return false;
    const NodeId producer = uses_.producer(value);
    return statistics->range.magnitude() > 0 ||
           (producer != NodeId::None && clamp_bounds(graph_, graph_[producer]));
  }

  bool measured(const std::vector<ValueId>& values) const {
    return std::ranges::all_of(values, [&](ValueId v) { return measured(v); });
  }
  const TensorStatistics& seen(ValueId value) const {
    return *statistics_.find(graph_[value].name);
  }

  /// Why a unit cannot be quantized whatever its neighbours are; empty if it can.
  std::string obstacle(const Unit& unit) const {
    const Node& node = graph_[unit.nodes[0]];
    const Rule rule = target_.profile.rule(node);
    if (rule == Rule::Never) return "the profile leaves it in float";
    // What is fused after a layer or a sum has no quantizer of its own, but each node of an
    // elementwise function depends on the function's.
    const size_t owners = is_layer(node) || unit.inputs.size() > 1 ? 1 : unit.nodes.size();
    for (const NodeId id : std::span(unit.nodes).first(owners)) {
      if (std::string why = target_.settings(graph_, graph_[id]).ignored; !why.empty()) return why;
    }
    if (rule == Rule::Weights) {
      return has_weights_to_store(graph_, node) ? "" : "the profile asks for its weights alone";
    }
    if (unit.inputs.empty() || !measured(unit.inputs)) {
      const auto ran = [&](ValueId v) { return statistics_.find(graph_[v].name) != nullptr; };
      return !unit.inputs.empty() && std::ranges::all_of(unit.inputs, ran)
                 ? "in calibration its input was always empty or zero"
                 : "calibration saw no float32 input to it";
    }
    // Runtimes would take the number for a code.
    if (node.attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize")
      return "it extrapolates with a number of its own";
    if (!is_layer(node)) return "";
    const bool two_variables = is_any(node, {"Gemm", "MatMul"}) && !graph_.constant(node.input(1));
    if (graph_.constant(node.input(0)) ||
        !(two_variables || as_layer(graph_, uses_, unit.nodes[0]))) {
      return "its weights are not a constant matrix or filter";
    }
    return "";
  }

  /// Whether a value would be quantized for one layer alone, in a step of its own. An input of the
  /// graph is taken to come from a device that has it as integers.
  bool needs_own_step(ValueId value) const {
    while (uses_.sole_consumer(value) != NodeId::None && uses_.producer(value) != NodeId::None) {
      const size_t unit = unit_of_[index_of(uses_.producer(value))];
      if (rules_[unit] == Rule::Never) return true;
      if (rules_[unit] != Rule::SharedScale || units_[unit].inputs.size() != 1) break;
      value = units_[unit].inputs[0];
    }
    return false;
  }

  /// Whether the unit is a layer on which integers would save no time. If so, notes why.
  bool is_no_faster(const Unit& unit) {
    const std::optional<Layer> layer = as_layer(graph_, uses_, unit.nodes[0]);
    if (!layer || target_.profile.quantize_slow_layers) return false;
    const Node& node = graph_[layer->node];
    const Shape& filter = layer->weights.shape();
    const char* reason = nullptr;
    if (node.is("ConvTranspose") ? !has_phase_form(node, filter) : filter.size() > 4) {
      placement_.only_weights.insert(layer->node);
      reason = "it has no int8 kernel, so only its weights are stored as int8";
    } else if (layer->weights.size() == static_cast<size_t>(filter[1 - layer->weight_axis]) &&
               needs_own_step(unit.inputs[0])) {
      reason = "it multiplies each input once, so quantizing those would cost more than it saves";
    }
    if (reason) placement_.float_layers[label(graph_, node)] = reason;
    return reason != nullptr;
  }

  Rule rule_for(const Unit& unit) {
    const Node& node = graph_[unit.nodes[0]];
    if (const std::string reason = obstacle(unit); !reason.empty()) {
      if (is_layer(node)) placement_.float_layers[label(graph_, node)] = reason;
      return Rule::Never;
    }
    if (is_no_faster(unit)) return Rule::Never;
    const Rule rule = target_.profile.rule(node);
    if (rule != Rule::SharedScale) return rule;
    const auto data = std::span(node.inputs).first(data_input_count(node));
    const bool moves_only_floats =
        measured(unit.outputs) &&
        std::ranges::none_of(data, [&](ValueId v) { return graph_.constant(v); });
    return moves_only_floats && !drowns_an_input(unit) ? rule : Rule::Never;
  }

  /// Whether one scale for all of a Concat's inputs would leave next to nothing of one that other
  /// nodes read too, as a detector's boxes would of its scores.
  bool drowns_an_input(const Unit& unit) const {
    constexpr float kWidestRatio = 32;
    const auto magnitude = [&](ValueId v) { return seen(v).range.magnitude(); };
    float widest = 0;
    for (const ValueId input : unit.inputs) widest = std::max(widest, magnitude(input));
    return !std::ranges::all_of(unit.inputs, [&](ValueId v) {
      return magnitude(v) * kWidestRatio >= widest || uses_.sole_consumer(v) != NodeId::None;
    });
  }

  bool inputs_available(size_t unit) const {
    return std::ranges::all_of(units_[unit].inputs,
                               [&](ValueId v) { return available_[index_of(v)]; });
  }

  void find_available() {
    for (size_t u = 0; u < units_.size(); ++u) {
      if (rules_[u] != Rule::Always) continue;
      for (const ValueId input : units_[u].inputs) available_[index_of(input)] = true;
    }
    for (size_t u = 0; u < units_.size(); ++u) {
      if (rules_[u] == Rule::Never || rules_[u] == Rule::Weights) continue;
      if (rules_[u] != Rule::Always && !inputs_available(u)) continue;
      for (const ValueId output : units_[u].outputs) available_[index_of(output)] = true;
    }
  }

  /// Marks the values that become outputs with no arithmetic on the way. An output may be state
  /// that comes back as an input, where rounding errors would pile up.
  void find_leaving() {
    for (const ValueId output : graph_.outputs) leaves_[index_of(output)] = true;
    for (size_t n = graph_.nodes.size(); n-- > 0;) {
      const Node& node = graph_.nodes[n];
      if (!only_arranges(node) || !leaves(node.outputs)) continue;
      for (const ValueId input : std::span(node.inputs).first(data_input_count(node))) {
        if (input != ValueId::None) leaves_[index_of(input)] = true;
      }
    }
  }

  bool leaves(const std::vector<ValueId>& values) const {
    return std::ranges::any_of(
        values, [&](ValueId v) { return v != ValueId::None && leaves_[index_of(v)]; });
  }

  bool follows_layer(ValueId value) const {
    const NodeId producer = uses_.producer(value);
    if (producer == NodeId::None) return false;
    const size_t unit = unit_of_[index_of(producer)];
    return is_layer(head(unit)) && rules_[unit] != Rule::Never;
  }

  /// Whether `test` holds for any node that reads an output of the unit.
  template <typename Test>
  bool any_reader(size_t unit, const Test& test) const {
    return std::ranges::any_of(units_[unit].outputs, [&](ValueId output) {
      return std::ranges::any_of(uses_.consumers(output), test);
    });
  }

  bool is_quantized(size_t u) const {
    const Unit& unit = units_[u];
    const bool demanded =
        std::ranges::any_of(unit.outputs, [&](ValueId v) { return quantized_[index_of(v)]; });
    const bool hidden = !leaves(unit.outputs);
    switch (rules_[u]) {
      case Rule::Never: return false;
      case Rule::Always:
      case Rule::Weights: return true;
      case Rule::AfterQuantized: return inputs_available(u);
      case Rule::BetweenQuantized: return demanded && hidden && inputs_available(u);
      case Rule::SharedScale: {
        // Moving a quantizer up must not round what a float operator would have read exactly.
        const auto reads_float = [&](NodeId n) {
          return !active_[unit_of_[index_of(n)]] && !graph_[n].is("Shape");
        };
        return demanded && hidden && (inputs_available(u) || !any_reader(u, reads_float));
      }
      case Rule::Shortcut:
        return unit.inputs.size() == 2 &&
               (follows_layer(unit.inputs[0]) || follows_layer(unit.inputs[1]));
      case Rule::NoLayerBefore: return !follows_layer(unit.inputs[0]);
      case Rule::NoLayerAfter:
        return !any_reader(u, [&](NodeId n) { return is_layer(graph_[n]); }) ||
               any_reader(u, [&](NodeId n) {
                 return rules_[unit_of_[index_of(n)]] == Rule::NoLayerBefore;
               });
    }
    return false;
  }

  /// The operand of a residual Add that its layer can hand over unrounded; of two, the later.
  ValueId residual_branch(size_t u) const {
    const std::vector<ValueId>& inputs = units_[u].inputs;
    if (!target_.profile.fused.contains("Residual") || !is_any(head(u), {"Add", "Sum"}) ||
        inputs.size() != 2 || seen(inputs[0]).shape != seen(inputs[1]).shape) {
      return ValueId::None;
    }
    ValueId branch = ValueId::None;
    for (const ValueId input : inputs) {
      const NodeId producer = uses_.producer(input);
      if (follows_layer(input) && uses_.sole_consumer(input) != NodeId::None &&
          is_linear(graph_, units_[unit_of_[index_of(producer)]]) &&
          producer > uses_.producer(branch)) {
        branch = input;
      }
    }
    return branch;
  }

  std::vector<ValueId> quantized_inputs(size_t u) const {
    std::vector<ValueId> inputs = units_[u].inputs;
    if (rules_[u] == Rule::Weights) return {};
    if (rules_[u] != Rule::Shortcut) {
      std::erase(inputs, residual_branch(u));
      return inputs;
    }
    // The sum joins the epilogue of a layer that feeds nothing else; of two such, the first.
    const bool first_fuses =
        follows_layer(inputs[0]) &&
        (uses_.sole_consumer(inputs[0]) != NodeId::None || !follows_layer(inputs[1]));
    return {inputs[first_fuses ? 1 : 0]};
  }

  void read_quantized(const Unit& unit, ValueId value) {
    quantized_[index_of(value)] = true;
    for (const NodeId node : unit.nodes) placement_.reads.emplace(node, value);
  }

  void activate(size_t u) {
    const Unit& unit = units_[u];
    active_[u] = true;
    for (const ValueId input : quantized_inputs(u)) read_quantized(unit, input);
    if (rules_[u] == Rule::Weights || is_layer(head(u))) {
      placement_.layers.push_back(unit.nodes[0]);
    }
    if (!target_.profile.quantize_outputs || rules_[u] == Rule::Weights) return;
    for (const ValueId output : unit.outputs) {
      if (!measured(output)) continue;
      quantized_[index_of(output)] = true;
      placement_.forced.insert(output);
    }
  }

  /// Where a quantized unit writes integers, its float readers take those too, so that it need
  /// not write its output twice.
  void spare_float_copies() {
    for (size_t u = 0; u < units_.size(); ++u) {
      if (!active_[u] || rules_[u] == Rule::Weights) continue;
      for (const ValueId output : units_[u].outputs) {
        if (!quantized_[index_of(output)]) continue;
        for (const NodeId reader : uses_.consumers(output)) {
          const size_t unit = unit_of_[index_of(reader)];
          if (!active_[unit] && takes_integers(unit)) placement_.reads.emplace(reader, output);
        }
      }
    }
  }

  bool takes_integers(size_t unit) const {
    const Node& node = head(unit);
    if (target_.profile.quantize_outputs) return true;
    if (only_arranges(node) && leaves(node.outputs)) return false;
    // A float bias marks a device that picks each operator's precision from its quantizers.
    return target_.profile.integer_bias && target_.settings(graph_, node).ignored.empty();
  }

  bool shares_scale(size_t unit) const {
    return active_[unit] && rules_[unit] == Rule::SharedScale;
  }

  bool is_computed_with(ValueId value) const {
    return uses_.exposed(value) || std::ranges::any_of(uses_.consumers(value), [&](NodeId n) {
             return !shares_scale(unit_of_[index_of(n)]) ||
                    is_any(graph_[n], {"Resize", "Upsample"});
           });
  }

  void make_quantizers() {
    DisjointSets scales(graph_.values.size());
    for (size_t u = 0; u < units_.size(); ++u) {
      if (!shares_scale(u)) continue;
      const size_t first = index_of(units_[u].inputs[0]);
      for (const ValueId input : units_[u].inputs) scales.join(first, index_of(input));
      for (const ValueId output : units_[u].outputs) scales.join(first, index_of(output));
    }
    std::map<size_t, Quantizer> quantizers;
    for (size_t v = 0; v < graph_.values.size(); ++v) {
      if (!quantized_[v]) continue;
      Quantizer& quantizer = quantizers[scales.find(v)];
      quantizer.values.push_back(static_cast<ValueId>(v));
    }
    // An output of a Split that only float operators read still went through the quantizer.
    for (size_t v = 0; v < graph_.values.size(); ++v) {
      const auto quantizer = quantizers.find(scales.find(v));
      if (quantizer != quantizers.end() && is_computed_with(static_cast<ValueId>(v))) {
        quantizer->second.measured.push_back(static_cast<ValueId>(v));
      }
    }
    for (auto& [root, quantizer] : quantizers) {
      limit_range(quantizer);
      placement_.quantizers.push_back(std::move(quantizer));
    }
  }

  void limit_range(Quantizer& quantizer) const {
    for (const ValueId value : quantizer.values) {
      for (const NodeId reader : uses_.consumers(value)) {
        const std::optional<Range> range = target_.settings(graph_, graph_[reader]).input_range;
        if (range && graph_[reader].input(0) == value) quantizer.fixed = range;
      }
    }
    if (quantizer.measured.size() != 1) return;
    const NodeId reader = uses_.sole_consumer(quantizer.measured[0]);
    if (reader == NodeId::None) return;
    const ValueId output = graph_[reader].output();
    const bool rounded = output != ValueId::None && quantized_[index_of(output)];
    const float levels = element_size(target_.profile.activation_type) == 1 ? 256 : 65536;
    const float step = rounded ? seen(output).range.magnitude() / levels : 0;
    quantizer.useful = responsive_range(graph_, graph_[reader], step);
  }

  const Graph& graph_;
  const StatisticsTable& statistics_;
  const Target& target_;
  const Uses uses_;
  const std::vector<Unit> units_;
  std::vector<size_t> unit_of_;
  std::vector<Rule> rules_;
  std::vector<bool> active_;
  std::vector<bool> available_;
  std::vector<bool> quantized_;
  std::vector<bool> leaves_;
  Placement placement_;
};

}  // namespace

bool has_weights_to_store(const Graph& graph, const Node& node) {
  const auto is_table = [&](size_t input) {
    const Tensor* tensor = graph.constant(node.input(input));
    return tensor && tensor->type() == DataType::Float32 && tensor->shape().size() >= 2 &&
           tensor->size() > 0;
  };
  if (node.is("Gather")) return is_table(0) && node.attributes.integer("axis", 0) == 0;
  return is_any(node, {"GRU", "LSTM", "RNN"}) && is_table(1) && is_table(2);
}

NodeSettings Target::settings(const Graph& graph, const Node& node) const {
  const auto entry = nodes.find(node_key(graph, node));
  return entry == nodes.end() ? NodeSettings{} : entry->second;
}

Placement place_quantizers(const Graph& graph, const StatisticsTable& statistics,
                           const Target& target) {
  return Placer(graph, statistics, target).place();
}

std::set<std::string> fused_values(const Graph& graph, const Profile& profile) {
  std::set<std::string> names;
  visit_graphs(graph, [&](const Graph& part) {
    for (const Unit& unit : find_units(part, Uses(part), profile)) {
      for (size_t i = 0; i + 1 < unit.nodes.size(); ++i) {
        names.insert(part[part[unit.nodes[i]].output()].name);
      }
    }
  });
  return names;
}

}  // namespace octet::quant
