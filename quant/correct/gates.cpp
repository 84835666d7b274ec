#include "quant/correct/gates.h"

#include <algorithm>
#include <cmath>

#include "quant/common/layer.h"
#include "quant/correct/channel_errors.h"

namespace octet::quant {
namespace {

/// With the equalizer's largest on top, this is the last step that has a character.
constexpr int kLargestGain = 6 * kStepsPerOctave;

/// The node, if it is a quantized convolution whose weights are free to change.
std::optional<Layer> free_convolution(const Graph& graph, const Uses& uses, const Target& target,
                                      NodeId id) {
  if (id == NodeId::None || !graph[id].is("Conv")) return std::nullopt;
  const NodeSettings settings = target.settings(graph, graph[id]);
  if (!settings.ignored.empty() || settings.input_range || settings.shares_weights)
    return std::nullopt;
  return as_layer(graph, uses, id);
}

}  // namespace

GateMeter::GateMeter(const Graph& graph, const StatisticsTable& statistics, const Target& target) {
  // The gain is a Mul after the gate's function, which is free only where the layer takes it in.
  if (!target.profile.fused.contains("ScaleShift")) return;
  const Uses uses(graph);
  for (const Node& node : graph.nodes) {
    if (!is_any(node, {"HardSigmoid", "Sigmoid"})) continue;
    const NodeId multiply = uses.sole_consumer(node.output());
    if (multiply == NodeId::None || !graph[multiply].is("Mul")) continue;
    const std::optional<Layer> maker =
        free_convolution(graph, uses, target, uses.producer(node.input(0)));
    const TensorStatistics* gate = statistics.find(graph[node.output()].name);
    if (!maker || !gate || uses.sole_consumer(node.input(0)) == NodeId::None) continue;
    const Shape& shape = gate->shape;
    const bool one_for_each_channel =
        shape.size() > 2 &&
        std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size == 1; });
    const ValueId product = graph[multiply].output();
    const auto undoes_gain = [&](NodeId id) {
      const std::optional<Layer> reader = free_convolution(graph, uses, target, id);
      return reader && graph[id].input(0) == product &&
             reader->input_channels() == maker->channels() &&
             reader->weights.shape().size() == shape.size();
    };
    if (one_for_each_channel && !uses.exposed(product) &&
        !graph.constant(other_input(graph[multiply], node.output())) &&
        std::ranges::all_of(uses.consumers(product), undoes_gain)) {
      gates_[graph[node.output()].name] = {graph[product].name,
                                           std::vector<float>(maker->channels())};
    }
  }
}

void GateMeter::observe(const std::string& value, const Tensor& tensor) {
  std::vector<float>& peaks = gates_.at(value).peaks;
  const std::span<const float> values = tensor.values<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    float& peak = peaks[i % peaks.size()];
    if (values[i] > peak) peak = values[i];
  }
}

ChannelGains GateMeter::gains() const {
  ChannelGains gains;
  for (const auto& [name, gate] : gates_) {
    const float widest = std::ranges::max(gate.peaks);
    std::string steps;
    for (const float peak : gate.peaks) {
      const float octaves = peak > 0 ? std::log2(widest / peak) : 0;
      steps += static_cast<char>(
          '0' + static_cast<int>(std::min<float>(octaves * kStepsPerOctave, kLargestGain)));
    }
    // A gate may open wider than it was seen to, so a gain is a risk unless most channels need it.
    const auto is_large = [](char step) { return step - '0' >= kStepsPerOctave; };
    if (2 * std::ranges::count_if(steps, is_large) < std::ssize(steps)) continue;
    gains[name] = gains[gate.product] = steps;
  }
  return gains;
}

ChannelGains combine(ChannelGains first, const ChannelGains& second) {
  for (const auto& [value, steps] : second) {
    std::string& sum = first.try_emplace(value, steps.size(), '0').first->second;
    for (size_t c = 0; c < steps.size(); ++c) sum[c] = static_cast<char>(sum[c] + steps[c] - '0');
  }
  return first;
}

}  // namespace octet::quant
