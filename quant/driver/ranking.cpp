#include "quant/driver/ranking.h"

#include <algorithm>

namespace octet::quant {

Effort effort_within(double seconds, const Graph& graph, const LayerCosts& costs) {
  constexpr double kFewestTrials = 16, kMostTrials = 96;
  constexpr double kFewestSamples = 2, kMostSamples = 16;
  constexpr double kMicrosecondsPerNode = 200, kWeightsPerMicrosecond = 250;
  double load = kMicrosecondsPerNode * static_cast<double>(graph.nodes.size() + 1);
  for (const Value& value : graph.values) {
    load += static_cast<double>(value.constant.size()) / kWeightsPerMicrosecond;
  }
  const double run = 1 + total_cost(costs).in_float;
  const double allowed = seconds * 1e6;
  const double samples = std::clamp(allowed / kMostTrials / run, kFewestSamples, kMostSamples);
  const double trials = std::clamp(allowed / (load + samples * run), kFewestTrials, kMostTrials);
  return {static_cast<size_t>(trials), static_cast<size_t>(samples)};
}

std::vector<Stretch> weigh_layers(size_t layers, const PartlyQuantized& partly_quantized,
                                  const Judge& judge, Effort effort, const EngineFactory& engines) {
  constexpr size_t kPieces = 3;
  const size_t planned = std::min(layers, effort.trials);
  std::vector<Stretch> stretches;
  size_t trials = 0;
  const auto cut_up = [&](Stretch whole, size_t pieces) {
    const size_t length = whole.end - whole.begin;
    for (size_t i = 0; i < pieces; ++i) {
      const size_t begin = whole.begin + length * i / pieces;
      const size_t end = whole.begin + length * (i + 1) / pieces;
      const double loss = judge.measure(partly_quantized(begin, end), effort.samples).loss();
      stretches.push_back({begin, end, loss});
      engines.report("weighing layers", ++trials, planned);
    }
  };
  cut_up({0, layers}, layers == planned ? layers : (planned + 2) / 3);
  while (trials + kPieces <= planned) {
    // There are fewer stretches than layers, so some stretch has several.
    const auto worst = std::ranges::max_element(stretches, {}, [](const Stretch& stretch) {
      return std::pair(stretch.end - stretch.begin > 1, stretch.loss);
    });
    const Stretch whole = *worst;
    stretches.erase(worst);
    cut_up(whole, std::min(kPieces, whole.end - whole.begin));
  }
  if (trials < planned) engines.report("weighing layers", planned, planned);
  std::ranges::sort(stretches, {}, &Stretch::begin);
  return stretches;
}

}  // namespace octet::quant
