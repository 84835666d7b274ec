#include "ops/passes/qdq.h"

#include <algorithm>
#include <cmath>

#include "quant/common/opsets.h"
#include "quant/emit/stored_weights.h"
#include "quant/emit/writers.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// Half of int32, which leaves the other half to the sum of products.
constexpr double kLargestBias = 1 << 30;

int32_t bias_code(double steps) {
  constexpr double kLimit = 1.5 * kLargestBias;
  return static_cast<int32_t>(std::nearbyint(std::clamp(steps, -kLimit, kLimit)));
}

class QdqWriter {
 public:
  /// `copy` starts as a copy of `graph`, and is what changes.
  QdqWriter(const Graph& graph, Graph& copy, const StatisticsTable& statistics,
            const Target& target, const Tuning& tuning)
      : graph_(graph),
        statistics_(statistics),
        target_(target),
        tuning_(tuning),
        uses_(graph),
        placement_(place_quantizers(graph, statistics, target)),
        editor_(copy, kQuantizedOpset),
        weights_(editor_) {}

  void write(bool outermost) {
    for (const Quantizer& quantizer : placement_.quantizers) add_parameters(quantizer);
    for (const ValueId input : graph_.inputs) quantize(input);
    editor_.sweep([&](NodeId id, Node& node) { write_node(id, node); });
    if (outermost) dequantize_outputs();
    editor_.finish();
  }

 private:
  struct Parameters {
    float scale_value;
    ValueId scale;
    ValueId zero_point;
    ValueId dequantized = ValueId::None;
  };

  void add_parameters(const Quantizer& quantizer) {
    const Profile& profile = target_.profile;
    const Encoding encoding =
        encode_range(quantizer_range(graph_, quantizer, statistics_, tuning_, profile), profile);
    const ValueId base = quantizer.values[0];
    const Tensor zero_point = make_code(profile.activation_type, encoding.zero_point);
    const Parameters parameters{encoding.scale,
                                editor_.add_constant(base, "_scale", make_scalar(encoding.scale)),
                                editor_.add_constant(base, "_zero_point", zero_point)};
    for (const ValueId value : quantizer.values) parameters_.emplace(value, parameters);
  }

  ValueId convert(const char* type, ValueId input, ValueId base, const char* suffix) {
    const Parameters& parameters = parameters_.at(base);
    const ValueId output = editor_.add_value(base, suffix);
    Node& node = editor_.add_into(type, {input, parameters.scale, parameters.zero_point}, {output});
    if (element_size(target_.profile.activation_type) == 2) node.opset = kFirst16BitOpset;
    return output;
  }

  void quantize(ValueId value) {
    if (!parameters_.contains(value)) return;
    const ValueId codes = convert("QuantizeLinear", value, value, "_quantized");
    parameters_.at(value).dequantized = convert("DequantizeLinear", codes, value, "_dequantized");
  }

  void write_node(NodeId id, Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (placement_.reads.contains({id, node.inputs[i]})) {
        editor_.set_input(node, i, parameters_.at(node.inputs[i]).dequantized);
      }
    }
    edit_bodies(node, [&](Graph& body) {
      QdqWriter(Graph(body), body, statistics_, target_, {tuning_.ranges}).write(false);
    });
    if (std::binary_search(placement_.layers.begin(), placement_.layers.end(), id)) {
      if (node.is("Gather") && settings(id).tied) {
        weights_.look_up_rows(graph_[id], weight_format(graph_, graph_[id], target_));
      } else if (!is_layer(node)) {
        weights_.store_as_integers(node, weight_format(graph_, graph_[id], target_));
      } else if (const std::optional<Layer> layer = as_layer(graph_, uses_, id)) {
        write_weights(*layer, node);
      }
    } else if (placement_.only_weights.contains(id)) {
      const Layer layer = *as_layer(graph_, uses_, id);
      store_weights(layer, round_weights(layer, {}), node);
    }
    for (const ValueId output : graph_[id].outputs) quantize(output);
  }

  NodeSettings settings(NodeId id) const { return target_.settings(graph_, graph_[id]); }

  /// The tuned weights if there are any, unless the bias would overflow in their scales.
  RoundedWeights round_weights(const Layer& layer, std::span<const float> least_scales) const {
    const auto tuned = tuning_.weights.find(layer.node);
    if (tuned != tuning_.weights.end() && !settings(layer.node).shares_weights) {
      RoundedWeights rounded = tuned->second;
      if (widen_idle_channels(layer, least_scales, rounded)) return rounded;
    }
    return round_to_nearest(layer.weights, layer.weight_axis,
                            weight_format(graph_, graph_[layer.node], target_), least_scales);
  }

  /// Rounds again just the channels whose scale is too small. False if they have no scale apart.
  static bool widen_idle_channels(const Layer& layer, std::span<const float> least_scales,
                                  RoundedWeights& rounded) {
    const AxisSplit split = split_channels(layer.weights.shape(), layer.weight_axis);
    bool shared = true;
    for (size_t c = 0; c < least_scales.size(); ++c) {
      if (rounded.scale(c) >= least_scales[c]) continue;
      if (rounded.scales.size() == 1) return false;
      if (std::exchange(shared, false)) rounded.codes = rounded.codes.clone();
      const float ratio = rounded.scales[c] / least_scales[c];
      rounded.scales[c] = least_scales[c];
      int8_t* channel = rounded.codes.values<int8_t>().data() + c * split.inner;
      for (int64_t line = 0; line < split.lines(); ++line) {
        int8_t& code = channel[split.line_start(line)];
        code = static_cast<int8_t>(std::nearbyint(static_cast<float>(code) * ratio));
      }
    }
    return true;
  }

  void store_weights(const Layer& layer, const RoundedWeights& rounded, Node& node) {
    const ValueId weights = node.inputs[1];
    const ValueId codes = settings(layer.node).tied && layer.weight_axis == 1
                              ? weights_.tied_codes(weights, rounded.codes)
                              : weights_.codes(weights, rounded.codes);
    editor_.set_input(
        node, 1,
        weights_.dequantize(weights, codes, DataType::Int8, rounded.scales, layer.weight_axis));
  }

  void write_weights(const Layer& layer, Node& node) {
    std::vector<float> bias = layer.bias(graph_);
    const bool integer_bias = target_.profile.integer_bias && layer.bias_node == layer.node &&
                              std::ranges::all_of(bias, [](float b) { return std::isfinite(b); });
    const float input_scale = parameters_.at(graph_[layer.node].input(0)).scale_value;
    std::vector<float> least_scales;
    for (size_t c = 0; integer_bias && c < bias.size(); ++c) {
      least_scales.push_back(static_cast<float>(std::abs(bias[c]) / (kLargestBias * input_scale)));
    }
    const RoundedWeights rounded = round_weights(layer, least_scales);
    store_weights(layer, rounded, node);
    if (bias.empty()) return;

    for (size_t c = 0; c < rounded.bias_shift.size(); ++c) bias[c] += rounded.bias_shift[c];
    const ValueId source = graph_[layer.bias_node].input(layer.bias_input);
    const ValueId written =
        integer_bias ? write_integer_bias(source, bias, input_scale, rounded.scales)
                     : editor_.add_constant(source, "", make_tensor({std::ssize(bias)}, bias));
    editor_.set_input(editor_.node(layer.bias_node), layer.bias_input, written);
  }

  ValueId write_integer_bias(ValueId source, const std::vector<float>& bias, float input_scale,
                             std::vector<float> scales) {
    for (float& scale : scales) scale *= input_scale;
    std::vector<int32_t> codes(bias.size());
    for (size_t c = 0; c < bias.size(); ++c) {
      codes[c] = bias_code(double{bias[c]} / scales[scales.size() == 1 ? 0 : c]);
    }
    const ValueId stored =
        editor_.add_constant(source, "_quantized", make_tensor({std::ssize(codes)}, codes));
    return weights_.dequantize(source, stored, DataType::Int32, scales, 0);
  }

  /// The dequantized value takes over the output's name and declaration.
  void dequantize_outputs() {
    Graph& copy = editor_.graph();
    for (const ValueId output : placement_.forced) {
      if (!editor_.exposed(output)) continue;
      const ValueId dequantized = parameters_.at(output).dequantized;
      editor_.redirect_output(output, dequantized);
      copy[dequantized] = std::exchange(copy[output], {});
      copy[output].name = copy[dequantized].name + "_float";
    }
  }

  const Graph& graph_;
  const StatisticsTable& statistics_;
  const Target& target_;
  const Tuning& tuning_;
  const Uses uses_;
  const Placement placement_;
  Editor editor_;
  WeightWriter weights_;
  std::map<ValueId, Parameters> parameters_;
};

}  // namespace

Graph write_qdq(const Graph& graph, const StatisticsTable& statistics, const Target& target,
                const Tuning& tuning) {
  Graph quantized = graph;
  QdqWriter(graph, quantized, statistics, target, tuning).write(true);
  return quantized;
}

void shift_bias(Graph& graph, const Uses& uses, NodeId node, size_t input,
                std::span<const float> shift) {
  const ValueId bias = graph[node].input(input);
  if (graph.constant(bias)) {
    Tensor& values = graph[bias].constant = graph[bias].constant.clone();
    for (size_t c = 0; c < shift.size(); ++c) values.values<float>()[c] += shift[c];
    return;
  }
  const Node& dequantize = graph[uses.producer(bias)];
  const std::vector<float> scales = to_floats(*graph.constant(dequantize.input(1)));
  Tensor& stored = graph[dequantize.input(0)].constant;
  stored = stored.clone();
  const std::span<int32_t> codes = stored.values<int32_t>();
  for (size_t c = 0; c < shift.size(); ++c) {
    codes[c] = bias_code(codes[c] + double{shift[c]} / scales[scales.size() == 1 ? 0 : c]);
  }
}

}  // namespace octet::quant
