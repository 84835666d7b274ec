#include "quant/driver/layer_effects.h"

#include <algorithm>
#include <cmath>

#include "quant/driver/ranking.h"
#include "quant/driver/search.h"

namespace octet::quant {
namespace {

/// Makes copies of the reference in which some layers are the quantized model's.
class Splicer {
 public:
  Splicer(const Graph& reference, const Graph& quantized, std::span<const StandIn> layers)
      : reference_(reference), quantized_(quantized), layers_(layers) {
    for (const ValueId input : reference.inputs) values_[reference[input].name] = input;
    for (const Node& node : reference.nodes) {
      for (const ValueId output : node.outputs) {
        if (output != ValueId::None) values_[reference[output].name] = output;
      }
    }
    for (const Node& node : quantized.nodes) {
      if (node.is("QuantizeLinear") && quantized.constant(node.input(1)) &&
          quantized.constant(node.input(2)) && quantized.constant(node.input(1))->size() == 1) {
        other_quantizers_[quantized[node.input(0)].name] = &node;
      }
    }
    for (const StandIn& layer : layers) {
      for (const std::string& input : layer.inputs) other_quantizers_.erase(input);
    }
  }

  Graph splice(size_t begin, size_t end) const {
    Graph graph = reference_;
    graph.nodes.clear();
    size_t passed = 0;
    for (const Node& node : reference_.nodes) {
      const ValueId output = node.output();
      const bool is_next = passed < layers_.size() && output == values_.at(layers_[passed].output);
      passed += is_next;
      const bool inside = begin < passed && passed <= end;
      if (inside && is_next) {
        add_layer(graph, layers_[passed - 1]);
      } else {
        graph.nodes.push_back(node);
      }
      if (inside && output != ValueId::None) add_quantizer(graph, output);
    }
    return graph;
  }

 private:
  void add_layer(Graph& graph, const StandIn& layer) const {
    std::vector<ValueId> ids;
    for (const Value& value : layer.graph.values) {
      graph[ids.emplace_back(graph.add_value(value.name))] = value;
    }
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      ids[index_of(layer.graph.inputs[i])] = values_.at(layer.inputs[i]);
    }
    ids[index_of(layer.graph.outputs[0])] = values_.at(layer.output);
    for (Node node : layer.graph.nodes) {
      for (std::vector<ValueId>* list : {&node.inputs, &node.outputs}) {
        for (ValueId& value : *list) value = value == ValueId::None ? value : ids[index_of(value)];
      }
      graph.nodes.push_back(std::move(node));
    }
  }

  /// Rounds `value`, which the last node makes, if the quantized model does.
  void add_quantizer(Graph& graph, ValueId value) const {
    const std::string& name = reference_[value].name;
    const auto found = other_quantizers_.find(name);
    if (found == other_quantizers_.end() || graph.nodes.back().output() != value) return;
    Node quantize = *found->second;
    for (ValueId& parameter : std::span(quantize.inputs).subspan(1)) {
      parameter = graph.add_constant(quantized_[parameter].name, *quantized_.constant(parameter));
    }
    quantize.inputs[0] = graph.nodes.back().outputs[0] = graph.add_value(name + "_exact");
    quantize.outputs = {graph.add_value(name + "_codes")};
    quantize.attributes = {};
    Node dequantize = quantize;
    dequantize.op_type = "DequantizeLinear";
    dequantize.inputs[0] = quantize.output();
    dequantize.outputs = {value};
    graph.nodes.push_back(std::move(quantize));
    graph.nodes.push_back(std::move(dequantize));
  }

  const Graph& reference_;
  const Graph& quantized_;
  const std::span<const StandIn> layers_;
  std::map<std::string, ValueId> values_;
  std::map<std::string, const Node*> other_quantizers_;  ///< By the name of the value rounded.
};

double own_noise(const StandIn& layer) { return std::pow(10, -layer.result.alone_sqnr_db / 10); }

}  // namespace

void measure_effects(const Graph& reference, const Graph& quantized,
                     std::span<const StandIn> layers, const std::vector<Tensors>& items,
                     const OutputKinds& kinds, const EngineFactory& engines) {
  constexpr double kSeconds = 6;
  if (layers.empty()) return;
  const Effort effort =
      effort_within(kSeconds, reference, layer_costs(reference, items[0], engines));
  const auto samples = std::span(items).first(std::min(effort.samples, items.size()));
  const Judge judge(reference, to_samples(reference, samples), {}, engines, kinds);
  const Splicer splicer(reference, quantized, layers);
  const std::vector<Stretch> stretches = weigh_layers(
      layers.size(), [&](size_t begin, size_t end) { return splicer.splice(begin, end); }, judge,
      effort, engines);

  double total = 0;
  for (const Stretch& stretch : stretches) total += stretch.loss;
  if (!std::isnormal(total)) return;
  for (const Stretch& stretch : stretches) {
    // Layers that were measured together share their loss by their own errors.
    const auto members = layers.subspan(stretch.begin, stretch.end - stretch.begin);
    double noise = 0;
    for (const StandIn& layer : members) noise += own_noise(layer);
    for (const StandIn& layer : members) {
      layer.result.effect = stretch.loss / total * own_noise(layer) / noise;
    }
  }
}

}  // namespace octet::quant
