#include <algorithm>
#include <cmath>

#include "quant/correct/tuning.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

struct ScaleAndShift {
  const Tensor* scale = nullptr;
  const Tensor* shift = nullptr;
};

/// Of LayerNormalization, or of the Div, Mul and Add that end one that is written out.
ScaleAndShift norm_parameters(const Graph& graph, const Uses& uses, ValueId value) {
  const auto producer = [&](std::string_view type) {
    const NodeId id = uses.producer(value);
    return id != NodeId::None && graph[id].is(type) ? &graph[id] : nullptr;
  };
  if (const Node* norm = producer("LayerNormalization")) {
    return {graph.constant(norm->input(1)), graph.constant(norm->input(2))};
  }
  const auto take_constant = [&](std::string_view type) -> const Tensor* {
    const Node* node = producer(type);
    if (!node) return nullptr;
    const size_t constant = graph.constant(node->input(0)) ? 0 : 1;
    value = node->input(1 - constant);
    return graph.constant(node->input(constant));
  };
  const Tensor* shift = take_constant("Add");
  const Tensor* scale = take_constant("Mul");
  return producer("Div") ? ScaleAndShift{scale, shift} : ScaleAndShift{};
}

}  // namespace

std::vector<float> norm_spread(const Graph& graph, const Uses& uses, ValueId value,
                               size_t channels) {
  constexpr float kDeviations = 4;
  // The share of the spread that moves into the weights, which have to be rounded too.
  constexpr float kStrength = 0.75f;
  constexpr float kLeastGain = 1.5f;
  const ScaleAndShift norm = norm_parameters(graph, uses, value);
  const auto fits = [&](const Tensor* tensor) {
    return tensor && tensor->shape() == Shape{static_cast<int64_t>(channels)};
  };
  if (!fits(norm.scale) || (norm.shift && !fits(norm.shift))) return {};
  std::vector<float> sizes = to_floats(*norm.scale);
  for (size_t c = 0; c < channels; ++c) {
    const auto shift = static_cast<float>(norm.shift ? number_at(*norm.shift, c) : 0);
    sizes[c] = std::abs(shift) + kDeviations * std::abs(sizes[c]);
    if (!std::isfinite(sizes[c])) return {};
  }
  std::vector<float> sorted = sizes;
  std::sort(sorted.begin(), sorted.end());
  const float median = sorted[channels / 2];
  if (median == 0 || sorted.back() < kLeastGain * median) return {};
  for (float& size : sizes) size = std::pow(std::max(size / median, 0.125f), kStrength);
  return sizes;
}

}  // namespace octet::quant
