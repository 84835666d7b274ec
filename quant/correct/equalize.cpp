#include "quant/correct/equalize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quant/common/disjoint_sets.h"
#include "quant/correct/tuning.h"

namespace octet::quant {
namespace {

using Site = Equalizer::Site;
using Term = Equalizer::Term;
/// Indices into a site's grid: above zero, and below.
using Limits = std::array<int, 2>;

constexpr int kLargestGain = 7 * kStepsPerOctave;
/// A range may reach this far past what calibration saw.
constexpr int kHeadroom = 2 * kStepsPerOctave;
/// What gains are chosen for. The search tries others for the ranges.
constexpr double kClippingWeight = 2;

/// The square of the gain of so many steps, which may be negative.
double squared_gain(int steps) {
  constexpr int kMost = LimitGrid::kSize;
  static const std::vector<double> table = [] {
    std::vector<double> squares;
    for (int i = -kMost; i <= kMost; ++i) squares.push_back(std::exp2(2.0 * i / kStepsPerOctave));
    return squares;
  }();
  return table[steps + kMost];
}

/// The mean squared error of rounding, with the top of the grid as the unit.
double rounding_error(const Site& site, Limits limits) {
  if (site.steps == 0) return 0;
  const double high = site.has_side[0] ? std::sqrt(squared_gain(-limits[0])) : 0;
  const double low = site.has_side[1] ? std::sqrt(squared_gain(-limits[1])) : 0;
  const double step = (site.symmetric ? 2 * std::max(high, low) : high + low) / site.steps;
  return step * step / 12;
}

double clipping_error(const Term& term, int side, int limit, int gain) {
  return term.weight * term.error.clipped[side][std::min(limit + gain, LimitGrid::kSize - 1)];
}

struct Fit {
  Limits limits = {};
  double noise = INFINITY;
};

/// The best range for these gains. A Clip's limit is the top of its grid.
Fit fit_range(const Site& site, const std::vector<int>& gains, double clipping_weight) {
  const int choices = site.steps == 0 ? 1 : LimitGrid::kSize - kLargestGain;
  double rounded = 0;
  std::array<std::vector<double>, 2> clipped{std::vector<double>(choices),
                                             std::vector<double>(choices)};
  for (const Term& term : site.terms) {
    rounded += term.weight * term.error.rounded * squared_gain(-gains[term.id]);
    for (const int side : {0, 1}) {
      for (int k = 0; site.has_side[side] && k < choices; ++k) {
        clipped[side][k] += clipping_error(term, side, k, gains[term.id]);
      }
    }
  }
  Fit best;
  for (int high = 0; high < choices; ++high) {
    for (int low = 0; low < (site.has_side[1] ? choices : 1); ++low) {
      const double noise = rounded * rounding_error(site, {high, low}) +
                           clipping_weight * (clipped[0][high] + clipped[1][low]);
      if (noise < best.noise) best = {{high, low}, noise};
    }
  }
  return best;
}

/// How the noise in a layer's output, as a share of its variance, depends on its input's channels.
class LayerNoise {
 public:
  LayerNoise(const Layer& layer, const InputMoments& moments, const WeightFormat& format,
             const std::vector<size_t>& classes)
      : classes_(classes),
        groups_(layer.groups),
        group_inputs_(classes.size() / groups_),
        input_weights_(classes.size()),
        variances_(classes.size()),
        largest_(layer.channels() * group_inputs_) {
    const Matrix weights = layer.matrix();
    const std::vector<float> variances = moments.variances();
    const size_t taps = weights.columns / group_inputs_;
    for (size_t k = 0; k < variances.size(); ++k) variances_[k / taps] += variances[k];
    double signal = 0;
    for (size_t r = 0; r < weights.rows; ++r) {
      const float* weight = weights.row(r).data();
      for (size_t i = 0, c = first_input(r); i < group_inputs_; ++i, ++c) {
        float& largest = largest_[r * group_inputs_ + i];
        for (size_t tap = 0; tap < taps; ++tap, ++weight) {
          const double square = double{*weight} * *weight;
          largest = std::max(largest, std::abs(*weight));
          input_weights_[c] += square;
          signal += square * variances[c * taps + tap];
        }
      }
    }
    const double share = signal > 0 ? 1 / signal : 0;
    for (double& weight : input_weights_) weight *= share;
    // Error feedback removes more than half of the weights' noise.
    constexpr double kNoiseLeft = 0.4;
    const double codes = format.largest_code();
    for (double& variance : variances_) variance *= share * kNoiseLeft / (12 * codes * codes);
  }

  const std::vector<size_t>& classes() const { return classes_; }
  /// What a unit of noise in each channel of the input adds.
  const std::vector<double>& input_weights() const { return input_weights_; }

  /// What rounding the weights adds through each channel. A gain shrinks that channel's weights,
  /// which makes them coarser unless they are the largest of their rows.
  std::vector<double> from_weights(const std::vector<int>& gains) const {
    std::vector<float> shrink;
    for (const size_t id : classes_) {
      shrink.push_back(static_cast<float>(std::sqrt(squared_gain(-gains[id]))));
    }
    std::vector<double> squares(groups_);
    for (size_t r = 0; r < rows(); ++r) {
      const size_t first = first_input(r);
      float largest = 0;
      for (size_t i = 0; i < group_inputs_; ++i) {
        largest = std::max(largest, largest_[r * group_inputs_ + i] * shrink[first + i]);
      }
      squares[first / group_inputs_] += double{largest} * largest;
    }
    std::vector<double> noise = variances_;
    for (size_t c = 0; c < noise.size(); ++c) {
      noise[c] *= squares[c / group_inputs_] * squared_gain(gains[classes_[c]]);
    }
    return noise;
  }

  /// Whether each row has one channel, so that its scale takes up any gain.
  bool is_depthwise() const { return group_inputs_ == 1; }

 private:
  size_t rows() const { return largest_.size() / group_inputs_; }
  size_t first_input(size_t row) const { return row / (rows() / groups_) * group_inputs_; }

  std::vector<size_t> classes_;
  size_t groups_;
  size_t group_inputs_;
  std::vector<double> input_weights_;
  std::vector<double> variances_;
  std::vector<float> largest_;  ///< For each row and channel, the size of its largest weight.
};

/// Sites that share classes, such as those along a residual stream, and the layers that read them.
class Region {
 public:
  std::vector<const Site*> sites;
  std::vector<LayerNoise> layers;
  double least_saving = 1.05;  ///< The factor by which gains must lower the noise to be used.

  /// Sets the gains of its own classes, which must start at 0.
  void solve(std::vector<int>& gains) const {
    std::map<size_t, double> penalties;
    for (const LayerNoise& layer : layers) {
      const std::vector<double> noise = layer.from_weights(gains);
      for (size_t c = 0; !layer.is_depthwise() && c < noise.size(); ++c) {
        penalties[layer.classes()[c]] += noise[c];
      }
    }
    // Only these change, and a copy of all the model's for each trial would take quadratic time.
    std::map<size_t, int> best;
    for (const auto& [id, penalty] : penalties) best[id] = gains[id];
    for (const Site* site : sites) {
      for (const Term& term : site->terms) best[term.id] = gains[term.id];
    }
    const std::map<size_t, int> start = best;
    double least = noise(gains) / least_saving;
    // A gain's price in weight noise depends on the other gains, so several prices are tried.
    for (const double price : {0.0, 1.0 / 64, 1.0 / 16, 1.0 / 4, 1.0}) {
      for (const int imbalance : imbalances()) {
        descend(gains, penalties, price, imbalance);
        if (const double value = noise(gains); value < least) {
          least = value;
          for (auto& [id, gain] : best) gain = gains[id];
        }
        for (const auto& [id, gain] : start) gains[id] = gain;
      }
    }
    for (const auto& [id, gain] : best) gains[id] = gain;
  }

 private:
  /// A short side of the range, such as swish's below zero, would hold back every gain. So the
  /// descent also starts with it widened, to within so many steps of the long side.
  std::vector<int> imbalances() const {
    const auto has_both = [](const Site* site) { return site->has_side[0] && site->has_side[1]; };
    if (std::ranges::none_of(sites, has_both)) return {LimitGrid::kSize};
    return {LimitGrid::kSize, 2 * kStepsPerOctave, 0};
  }

  double noise(const std::vector<int>& gains) const {
    double sum = 0;
    for (const Site* site : sites) sum += fit_range(*site, gains, kClippingWeight).noise;
    for (const LayerNoise& layer : layers) {
      const std::vector<double> noise = layer.from_weights(gains);
      sum = std::accumulate(noise.begin(), noise.end(), sum);
    }
    return sum;
  }

  /// Takes turns between the best ranges for the gains and the best gains for the ranges.
  void descend(std::vector<int>& gains, const std::map<size_t, double>& penalties, double price,
               int imbalance) const {
    using Costs = std::array<double, kLargestGain + 1>;
    for (int turn = 0; turn < 2; ++turn) {
      std::map<size_t, Costs> costs;
      for (const auto& [id, penalty] : penalties) {
        Costs& cost = costs[id];
        for (int g = 0; g <= kLargestGain; ++g) cost[g] = price * penalty * squared_gain(g);
      }
      for (const Site* site : sites) {
        Limits limits = fit_range(*site, gains, kClippingWeight).limits;
        if (turn == 0 && site->has_side[0] && site->has_side[1]) {
          const int longer = std::min(limits[0], limits[1]);
          for (int& limit : limits) limit = std::min(limit, longer + imbalance);
        }
        // Gains only raise channels, so at first the range must leave room for the strongest.
        for (int& limit : limits) limit = turn == 0 ? std::max(0, limit - kStepsPerOctave) : limit;
        const double rounding = rounding_error(*site, limits);
        for (const Term& term : site->terms) {
          Costs& cost = costs[term.id];
          for (int g = 0; g <= kLargestGain; ++g) {
            cost[g] += term.weight * term.error.rounded * rounding * squared_gain(-g) +
                       kClippingWeight * (clipping_error(term, 0, limits[0], g) +
                                          clipping_error(term, 1, limits[1], g));
          }
        }
      }
      for (const auto& [id, cost] : costs) {
        if (id == ChannelClasses::kFixed) continue;
        gains[id] = static_cast<int>(std::min_element(cost.begin(), cost.end()) - cost.begin());
      }
    }
  }
};

bool is_silu(const Graph& graph, const Uses& uses, ValueId value) {
  if (uses.producer(value) == NodeId::None) return false;
  const Node& node = graph[uses.producer(value)];
  const auto gates_the_other = [&](ValueId input) {
    const NodeId gate = uses.producer(input);
    return gate != NodeId::None && graph[gate].is("Sigmoid") &&
           graph[gate].input(0) == other_input(node, input);
  };
  return node.is("Swish") || (node.is("Mul") && std::ranges::any_of(node.inputs, gates_the_other));
}

/// The int8 provider's fast SiLU is good to about 1/500. One channel with finer steps than that
/// would put its whole layer on the slow one, and they are far below the noise of its input.
void limit_silu_gains(const Site& site, std::vector<int>& gains) {
  constexpr double kFinestStep = 1.0 / 400;
  const Limits limits = fit_range(site, gains, kClippingWeight).limits;
  const double step = site.grid.top * std::sqrt(12 * rounding_error(site, limits));
  const auto most = static_cast<int>(
      std::clamp(kStepsPerOctave * std::log2(step / kFinestStep), 0.0, double{kLargestGain}));
  for (const Term& term : site.terms) gains[term.id] = std::min(gains[term.id], most);
}

/// For each site, the region that it is in; and after those, the same for each class.
DisjointSets find_regions(const std::vector<Site>& sites, size_t classes) {
  DisjointSets sets(sites.size() + classes);
  for (size_t s = 0; s < sites.size(); ++s) {
    for (const Term& term : sites[s].terms) {
      if (term.id != ChannelClasses::kFixed) sets.join(s, sites.size() + term.id);
    }
  }
  return sets;
}

}  // namespace

Equalizer::Equalizer(const Graph& graph, const StatisticsTable& statistics, const Target& target,
                     const Placement& placement)
    : graph_(graph),
      statistics_(statistics),
      target_(target),
      uses_(graph),
      classes_(find_channel_classes(graph, statistics, target)),
      gains_(classes_.count) {
  const Range codes = code_range(target.profile.activation_type);
  std::map<ValueId, float> clips = classes_.ceilings;
  for (const Quantizer& quantizer : placement.quantizers) {
    Range seen = quantizer_range(graph, quantizer, statistics, {}, target.profile);
    seen.include({0, 0});
    auto top = static_cast<float>(seen.magnitude() * std::sqrt(squared_gain(kHeadroom)));
    if (quantizer.fixed || !std::isnormal(top)) continue;
    // A quantizer straight after a Clip stands for it.
    if (quantizer.measured.size() == 1 && clips.erase(quantizer.measured[0]) > 0) {
      top = std::min(top, ceiling(quantizer.measured[0]));
    }
    add_site({quantizer.values,
              {top},
              codes.high - codes.low,
              target.profile.symmetric_activations,
              {seen.high > 0, seen.low < 0}},
             quantizer.measured);
  }
  for (const auto& [value, high] : clips) {
    if (std::isfinite(high)) add_site({{}, {high}, 0, false, {true, false}}, {value});
  }
}

float Equalizer::ceiling(ValueId value) const {
  const auto entry = classes_.ceilings.find(value);
  return entry == classes_.ceilings.end() ? INFINITY : entry->second;
}

void Equalizer::add_site(Site site, const std::vector<ValueId>& measured) {
  for (const ValueId value : measured) {
    const auto traced = classes_.values.find(value);
    ChannelHistograms histograms =
        traced == classes_.values.end()
            ? ChannelHistograms(0, 1, site.grid)
            : ChannelHistograms(traced->second.axis, traced->second.classes.size(), site.grid);
    watched_.emplace(graph_[value].name, Watched{value, sites_.size(), std::move(histograms)});
  }
  sites_.push_back(std::move(site));
}

void Equalizer::observe(const std::string& value, const Tensor& tensor) {
  for (auto [entry, end] = watched_.equal_range(value); entry != end; ++entry) {
    entry->second.histograms.add(tensor);
  }
}

/// `layer_weights` is the sum of `input_weights` over the layers that read the value, if any do.
void Equalizer::add_terms(const Watched& watched, const std::vector<double>& layer_weights) {
  Site& site = sites_[watched.site];
  const std::vector<ChannelError> errors = watched.histograms.errors(ceiling(watched.value));
  const bool only_layers = !layer_weights.empty() &&
                           std::ranges::all_of(uses_.consumers(watched.value), [&](NodeId reader) {
                             return is_layer(graph_[reader]);
                           });
  double power = 0;
  for (const ChannelError& error : errors) power += error.power;
  const auto traced = classes_.values.find(watched.value);
  for (size_t c = 0; c < errors.size(); ++c) {
    // Any other reader passes the noise on as it is.
    double weight = only_layers || power == 0 ? 0 : 1 / power;
    if (!layer_weights.empty()) weight += layer_weights[c] * site.grid.top * site.grid.top;
    const size_t id =
        traced == classes_.values.end() ? ChannelClasses::kFixed : traced->second.classes[c];
    site.terms.push_back({id, errors[c], weight});
  }
}

ChannelGains Equalizer::solve(const std::map<NodeId, InputMoments>& moments, bool with_gains) {
  std::vector<LayerNoise> layers;
  std::map<ValueId, std::vector<double>> layer_weights;
  for (const auto& [id, layer_moments] : moments) {
    const Node& node = graph_[id];
    const auto traced = classes_.values.find(node.input(0));
    if (traced == classes_.values.end()) continue;
    const Layer layer = *as_layer(graph_, uses_, id);
    const std::vector<size_t>& classes = traced->second.classes;
    if (classes.size() != layer.input_channels()) continue;
    const LayerNoise& noise =
        layers.emplace_back(layer, layer_moments, weight_format(graph_, node, target_), classes);
    std::vector<double>& sums = layer_weights[node.input(0)];
    sums.resize(classes.size());
    for (size_t c = 0; c < sums.size(); ++c) sums[c] += noise.input_weights()[c];
  }
  for (const auto& [name, watched] : watched_) add_terms(watched, layer_weights[watched.value]);
  watched_.clear();
  if (!with_gains) return {};

  DisjointSets sets = find_regions(sites_, classes_.count);
  std::map<size_t, Region> regions;
  const auto region_of = [&](const std::vector<size_t>& classes) -> Region& {
    return regions[sets.find(sites_.size() + *std::max_element(classes.begin(), classes.end()))];
  };
  for (size_t s = 0; s < sites_.size(); ++s) regions[sets.find(s)].sites.push_back(&sites_[s]);
  for (LayerNoise& layer : layers) region_of(layer.classes()).layers.push_back(std::move(layer));
  // A new Mul takes time in some runtimes, so it must earn its place.
  for (const ValueId value : classes_.multiplied) {
    region_of(classes_.values.at(value).classes).least_saving = 1.5;
  }
  for (const auto& [root, region] : regions) {
    if (!region.sites.empty()) region.solve(gains_);
  }
  for (const Site& site : sites_) {
    // With more levels than a byte has, there is no int8 kernel to keep.
    if (site.values.size() == 1 && site.steps < 256 && is_silu(graph_, uses_, site.values[0]))
      limit_silu_gains(site, gains_);
  }

  ChannelGains gains;
  for (const auto& [value, channels] : classes_.values) {
    std::string steps;
    for (const size_t id : channels.classes) steps += static_cast<char>('0' + gains_[id]);
    if (steps.find_first_not_of('0') != std::string::npos) gains[graph_[value].name] = steps;
  }
  return gains;
}

std::map<std::string, Range> Equalizer::ranges(double clipping_weight) const {
  std::map<std::string, Range> ranges;
  // A bound for the values that have no quantizer now, should a change of placement add one.
  for (const auto& [value, channels] : classes_.values) {
    const TensorStatistics* seen = statistics_.find(graph_[value].name);
    int largest = 0;
    for (const size_t id : channels.classes) largest = std::max(largest, gains_[id]);
    if (!seen || largest == 0) continue;
    const auto gain = static_cast<float>(std::sqrt(squared_gain(largest)));
    ranges[graph_[value].name] = {seen->range.low * gain, seen->range.high * gain};
  }
  for (const Site& site : sites_) {
    const Limits limits = fit_range(site, gains_, clipping_weight).limits;
    const auto size = [&](int side) {
      return site.has_side[side] ? static_cast<float>(site.grid.limit(limits[side])) : 0;
    };
    for (const ValueId value : site.values) ranges[graph_[value].name] = {-size(1), size(0)};
  }
  return ranges;
}

}  // namespace octet::quant
