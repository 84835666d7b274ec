#include "quant/equalize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "quant/disjoint_sets.h"
#include "quant/qdq.h"

namespace octet::quant {
namespace {

/// The shares of each channel's spare range, on a log scale, that a region may take.
constexpr std::array<float, 6> kStrengths{0, 0.2f, 0.4f, 0.6f, 0.8f, 1};
using Costs = std::array<double, kStrengths.size()>;

/// The share of its limit that a channel reaches.
float reach(const Range& channel, const Range& limit) {
  return std::max(limit.high > 0 ? channel.high / limit.high : 0,
                  limit.low < 0 ? channel.low / limit.low : 0);
}

/// The noise that rounding its input and its weights adds to a layer's output, as a share of that
/// output's variance, when its input channels are raised by `octaves` at each strength. A gain
/// makes a channel's input finer but its weights, which shrink, coarser.
Costs predict_noise(const Layer& layer, const InputMoments& moments, double input_step,
                    const WeightFormat& format, const std::vector<float>& octaves) {
  // Error feedback removes about this much of the weights' noise.
  constexpr double kWeightNoiseLeft = 0.4;
  const Matrix weights = layer.matrix();
  const std::vector<float> variances = moments.variances();
  const size_t taps = variances.size() / octaves.size();
  const size_t group_rows = weights.rows / layer.groups;
  Costs costs{};
  for (size_t s = 0; s < kStrengths.size(); ++s) {
    std::vector<float> shrink(variances.size());
    std::vector<double> input_power(layer.groups);
    for (size_t k = 0; k < variances.size(); ++k) {
      shrink[k] = std::exp2(-kStrengths[s] * octaves[k / taps]);
      input_power[k / weights.columns] += variances[k] / (shrink[k] * shrink[k]);
    }
    double signal = 0;
    for (size_t r = 0; r < weights.rows; ++r) {
      const size_t first = r / group_rows * weights.columns;
      float largest = 0, squares = 0, output = 0;
      for (size_t k = 0; k < weights.columns; ++k) {
        const float weight = weights.row(r)[k];
        const float shrunk = weight * shrink[first + k];
        largest = std::max(largest, std::abs(shrunk));
        squares += shrunk * shrunk;
        output += weight * weight * variances[first + k];
      }
      const double weight_step = largest / static_cast<float>((1 << (format.bits - 1)) - 1);
      costs[s] += input_step * input_step * squares +
                  kWeightNoiseLeft * weight_step * weight_step * input_power[r / group_rows];
      signal += output;
    }
    costs[s] = signal > 0 ? costs[s] / signal : 0;
  }
  return costs;
}

}  // namespace

Equalizer::Equalizer(const Graph& graph, const StatisticsTable& statistics, const Target& target,
                     const Placement& placement)
    : graph_(graph), target_(target), classes_(find_channel_classes(graph, statistics, target)) {
  for (const Quantizer& quantizer : placement.quantizers) {
    Range range = quantizer_range(graph, quantizer, statistics, {}, target.profile);
    if (target.profile.symmetric_activations) range = {-range.magnitude(), range.magnitude()};
    for (const ValueId value : quantizer.measured) watch(value, range);
    for (const ValueId value : quantizer.values) {
      steps_[value] = encode_range(range, target.profile).scale;
    }
  }
  for (const auto& [value, ceiling] : classes_.ceilings) watch(value, {0, ceiling});
}

void Equalizer::watch(ValueId value, Range limit) {
  const auto traced = classes_.values.find(value);
  if (traced == classes_.values.end()) return;
  const Watched fresh{value, limit, std::vector<Range>(traced->second.classes.size())};
  Watched& watched = watched_.try_emplace(graph_[value].name, fresh).first->second;
  watched.limit.high = std::min(watched.limit.high, limit.high);
}

void Equalizer::observe(const std::string& value, const Tensor& tensor) {
  Watched& watched = watched_.at(value);
  const AxisSplit split(tensor.shape(), classes_.values.at(watched.value).axis);
  if (tensor.type() != DataType::Float32 || split.channels != watched.channels.size()) return;
  const std::span<const float> values = tensor.values<float>();
  uint64_t not_finite = 0;
  for (size_t o = 0; o < split.outer; ++o) {
    for (size_t c = 0; c < split.channels; ++c) {
      const std::span<const float> run = values.subspan(split.offset(o, c), split.inner);
      Range& range = watched.channels[c];
      if (run.size() == 1) {
        range = {std::min(range.low, run[0]), std::max(range.high, run[0])};
      } else {
        range.include(finite_range(run, not_finite));
      }
    }
  }
}

/// For each class, the log of the largest gain that it has room for.
std::vector<float> Equalizer::spare_octaves(size_t samples) const {
  const float doubt = 1 / std::sqrt(static_cast<float>(samples));
  std::vector<float> reaches(classes_.count, -1);
  for (const auto& [name, watched] : watched_) {
    const std::vector<size_t>& classes = classes_.values.at(watched.value).classes;
    for (size_t c = 0; c < classes.size(); ++c) {
      const Range& seen = watched.channels[c];
      const float expected = reach(seen, watched.limit) * (1 + 3 * doubt) + 0.01f + 0.25f * doubt;
      reaches[classes[c]] = std::max(reaches[classes[c]], seen.empty() ? 1 : expected);
    }
  }
  reaches[ChannelClasses::kFixed] = 1;
  for (float& x : reaches) x = x > 0 && x < 1 ? -std::log2(x) : 0;
  return reaches;
}

/// For each class, its region: classes that meet in a value take the same strength.
std::vector<size_t> Equalizer::find_regions() const {
  DisjointSets sets(classes_.count);
  for (const auto& [value, channels] : classes_.values) {
    const size_t last = *std::max_element(channels.classes.begin(), channels.classes.end());
    for (const size_t id : channels.classes) {
      if (id != ChannelClasses::kFixed) sets.join(id, last);
    }
  }
  std::vector<size_t> regions(classes_.count);
  for (size_t id = 0; id < regions.size(); ++id) regions[id] = sets.find(id);
  return regions;
}

ChannelGains Equalizer::choose_gains(const std::map<NodeId, InputMoments>& moments,
                                     size_t samples) const {
  const std::vector<float> spare = spare_octaves(samples);
  const std::vector<size_t> regions = find_regions();
  const Uses uses(graph_);
  std::map<size_t, Costs> costs;
  for (const auto& [id, layer_moments] : moments) {
    const Node& node = graph_[id];
    const auto traced = classes_.values.find(node.input(0));
    if (traced == classes_.values.end()) continue;
    const std::vector<size_t>& classes = traced->second.classes;
    const size_t region = regions[*std::max_element(classes.begin(), classes.end())];
    if (region == ChannelClasses::kFixed) continue;
    std::vector<float> octaves;
    for (const size_t c : classes) octaves.push_back(spare[c]);
    const Costs noise =
        predict_noise(*as_layer(graph_, uses, id), layer_moments, steps_.at(node.input(0)),
                      weight_format(graph_, node, target_), octaves);
    for (size_t s = 0; s < noise.size(); ++s) costs[region][s] += noise[s];
  }

  ChannelGains gains;
  for (const auto& [value, channels] : classes_.values) {
    std::string steps;
    for (const size_t id : channels.classes) {
      const Costs& cost = costs[regions[id]];
      const float strength = kStrengths[std::min_element(cost.begin(), cost.end()) - cost.begin()];
      steps +=
          static_cast<char>('0' + static_cast<int>(strength * spare[id] * kGainStepsPerOctave));
    }
    if (steps.find_first_not_of('0') != std::string::npos) gains[graph_[value].name] = steps;
  }
  return gains;
}

}  // namespace octet::quant
