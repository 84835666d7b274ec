#include "quant/correct/tuning.h"

#include <algorithm>

namespace octet::quant {

Range quantizer_range(const Graph& graph, const Quantizer& quantizer,
                      const StatisticsTable& statistics, const Tuning& tuning,
                      const Profile& profile) {
  if (quantizer.fixed) return *quantizer.fixed;
  TensorStatistics all;
  Range chosen;
  for (const ValueId value : quantizer.measured) {
    if (const auto given = tuning.chosen.find(graph[value].name); given != tuning.chosen.end()) {
      chosen.include(given->second);
    } else {
      all.merge(*statistics.find(graph[value].name));
    }
  }
  chosen.include(choose_range(all, tuning.ranges, profile));
  const Range useful = quantizer.useful.value_or(chosen);
  return {std::max(chosen.low, std::min(useful.low, 0.0f)),
          std::min(chosen.high, std::max(useful.high, 0.0f))};
}

WeightFormat weight_format(const Graph& graph, const Node& node, const Target& target) {
  return {target.profile.weight_bits,
          target.settings(graph, node).per_channel.value_or(target.profile.per_channel)};
}

}  // namespace octet::quant
