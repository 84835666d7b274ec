#pragma once

// What the corrections hand to the writers.

#include <map>
#include <string>

#include "quant/calibrate/ranges.h"
#include "quant/correct/weights.h"
#include "quant/place/placement.h"

namespace octet::quant {

/// The numbers to use at the places that a profile picks.
struct Tuning {
  RangeMethod ranges;
  /// For layers of the outermost graph. Any other is rounded to nearest.
  std::map<NodeId, RoundedWeights> weights = {};
  /// By value name, ranges to use in place of the method's.
  std::map<std::string, Range> chosen = {};
};

/// The range that a quantizer covers.
Range quantizer_range(const Graph& graph, const Quantizer& quantizer,
                      const StatisticsTable& statistics, const Tuning& tuning,
                      const Profile& profile);

WeightFormat weight_format(const Graph& graph, const Node& node, const Target& target);

/// If a layer normalization makes the value, what to divide each of its `channels` by so that they
/// are nearer in size, judging by its scale and shift alone. Empty if there is little to gain.
std::vector<float> norm_spread(const Graph& graph, const Uses& uses, ValueId value,
                               size_t channels);

}  // namespace octet::quant
