#include "quant/driver/search.h"

#include <algorithm>

#include "quant/correct/equalize.h"
#include "quant/correct/gates.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

using Kind = CalibrationMethod;
using Moments = std::map<NodeId, InputMoments>;

constexpr RangeMethod kCautiousMse{Kind::Mse, 0, 8};
constexpr size_t kMostCandidates = 11;

/// Whether a correction may be off, and whether it may be on.
std::vector<bool> choices(std::optional<bool> setting, const QuantizeOptions& options) {
  if (setting) return {*setting};
  if (options.method == CalibrationMethod::Auto) return {false, true};
  return {false};
}

/// A copy of `source` with these gains besides its own. Its statistics are measured again on
/// `items`; with none they stay those of `source`.
std::shared_ptr<const Calibrated> with_gains(const Calibrated& source, const ChannelGains& gains,
                                             std::span<const Tensors> items,
                                             const EngineFactory& engines) {
  const auto result =
      std::make_shared<Calibrated>(Calibrated{source.graph, {}, combine(source.gains, gains)});
  apply_gains(result->graph, gains);
  const auto wants = [&](const std::string& value) {
    return gains.contains(value) && source.statistics.find(value);
  };
  const auto observe = [&](const std::string& value, const Tensor& tensor) {
    result->statistics.add(value, tensor, true);
  };
  if (!items.empty()) engines.watch("equalizing", result->graph, items, {wants, observe});
  result->statistics.fill_from(source.statistics);
  return result;
}

/// `plain` itself, unless it has gates that need gains.
std::shared_ptr<const Calibrated> with_even_gates(std::shared_ptr<const Calibrated> plain,
                                                  const Target& target,
                                                  std::span<const Tensors> items,
                                                  const EngineFactory& engines) {
  GateMeter meter(plain->graph, plain->statistics, target);
  if (meter.empty()) return plain;
  engines.watch("measuring gates", plain->graph, items,
                {[&](const std::string& value) { return meter.wants(value); },
                 [&](const std::string& value, const Tensor& t) { meter.observe(value, t); }});
  const ChannelGains gains = meter.gains();
  return gains.empty() ? plain : with_gains(*plain, gains, items, engines);
}

class Search {
 public:
  Search(std::shared_ptr<const Calibrated> plain, const Target& target, const SearchData& data,
         const QuantizeOptions& options, const EngineFactory& engines)
      : plain_(std::move(plain)),
        target_(target),
        data_(data),
        options_(options),
        engines_(engines),
        judge_(plain_->graph, to_samples(plain_->graph, data.held_back), {}, engines,
               options.output_kinds) {}

  Candidate run() {
    const bool automatic = options_.method == CalibrationMethod::Auto;
    const std::vector<bool> equalize = choices(options_.equalize, options_);
    const std::vector<bool> feedback = choices(options_.error_feedback, options_);
    const Placement placement = place_quantizers(plain_->graph, plain_->statistics, target_);
    std::optional<Equalizer> equalizer;
    if (automatic || equalize.back()) {
      equalizer.emplace(plain_->graph, plain_->statistics, target_, placement);
    }
    if (equalizer || feedback.back()) study_layers(placement, equalizer);
    const ChannelGains gains =
        equalizer ? equalizer->solve(moments_, equalize.back()) : ChannelGains{};

    Tuning tuning;
    if (!equalize.front() || gains.empty()) {
      if (feedback.back()) tuning.weights = round_layers(plain_->graph);
      for (const RangeMethod& method : tensor_methods()) {
        tuning.ranges = method;
        consider({plain_, tuning});
      }
    }
    const auto source = gains.empty() ? plain_ : equalized(gains, !automatic);
    if (feedback.back() && !gains.empty()) tuning.weights = round_layers(source->graph);
    if (automatic) {
      try_channel_ranges(source, std::move(tuning), *equalizer);
    } else if (!gains.empty()) {
      consider({source, {range_method(options_), std::move(tuning.weights)}});
    }
    if (feedback.size() > 1)
      consider({best_->source, {best_->tuning.ranges, {}, best_->tuning.chosen}});
    const std::vector<bool> correct = choices(options_.correct_bias, options_);
    if (correct.back()) try_bias_correction(correct.front());
    return std::move(*best_);
  }

 private:
  /// Gathers the moments of every layer's input, and shows the equalizer what it wants.
  void study_layers(const Placement& placement, std::optional<Equalizer>& equalizer) {
    const Graph& graph = plain_->graph;
    const Uses uses(graph);
    std::multimap<std::string, NodeId> readers;
    for (const NodeId id : placement.layers) {
      const std::optional<Layer> layer = as_layer(graph, uses, id);
      if (!layer || !InputMoments::supports(graph[id])) continue;
      moments_.try_emplace(id, *layer, data_.fitting.size());
      readers.emplace(graph[graph[id].input(0)].name, id);
    }
    const auto equalizes = [&](const std::string& v) { return equalizer && equalizer->wants(v); };
    const auto observe_channels = [&](const std::string& value, const Tensor& tensor) {
      if (equalizer) equalizer->observe(value, tensor);
    };
    const auto observe = [&](const std::string& value, const Tensor& tensor) {
      observe_channels(value, tensor);
      for (auto [reader, end] = readers.equal_range(value); reader != end; ++reader) {
        moments_.at(reader->second).add(graph[reader->second], tensor, engines_.pool());
      }
    };
    const auto wants = [&](const std::string& v) { return equalizes(v) || readers.contains(v); };
    engines_.watch("studying layers", graph, data_.fitting, {wants, observe});
    std::erase_if(moments_, [](const auto& entry) { return entry.second.patches() == 0; });
    // One rare sample can set a channel's extreme, so none is left out of the ranges.
    if (equalizer && data_.fitting.size() < data_.all.size()) {
      engines_.watch("measuring channels", graph, data_.held_back, {equalizes, observe_channels});
    }
  }

  /// Moves the moments over to the equalized graph too. Unless `measure`, the statistics stay those
  /// of the plain graph, and the ranges must come from the equalizer.
  std::shared_ptr<const Calibrated> equalized(const ChannelGains& gains, bool measure) {
    for (auto& [id, moments] : moments_) {
      const std::vector<float> factors = gains_of(plain_->graph, plain_->graph[id].input(0), gains);
      if (!factors.empty()) moments.scale_channels(factors);
    }
    return with_gains(*plain_, gains, std::span(data_.all).first(measure ? data_.all.size() : 0),
                      engines_);
  }

  std::map<NodeId, RoundedWeights> round_layers(const Graph& graph) const {
    const Uses uses(graph);
    std::map<NodeId, RoundedWeights> weights;
    for (const auto& [plain_id, moments] : moments_) {
      // Equalization may add nodes, but a layer keeps its output.
      const NodeId id = uses.producer(plain_->graph[plain_id].output());
      try {
        weights[id] =
            round_with_feedback(*as_layer(graph, uses, id), moments,
                                weight_format(graph, graph[id], target_), engines_.pool());
      } catch (const Error& error) {
        fail_within(describe(graph, graph[id]), error);
      }
      engines_.report("rounding weights", weights.size(), moments_.size());
    }
    return weights;
  }

  std::vector<RangeMethod> tensor_methods() const {
    if (options_.method != CalibrationMethod::Auto) return {range_method(options_)};
    return {{Kind::MinMax},
            kCautiousMse,
            {Kind::Mse},
            {Kind::Percentile, options_.percentile},
            {Kind::Entropy}};
  }

  void try_channel_ranges(const std::shared_ptr<const Calibrated>& source, Tuning tuning,
                          const Equalizer& equalizer) {
    for (const double clipping_weight : {16.0, 4.0, 1.0, 0.25}) {
      tuning.ranges = {Kind::Mse, 0, clipping_weight};
      tuning.chosen = equalizer.ranges(clipping_weight);
      consider({source, tuning});
    }
  }

  void try_bias_correction(bool always) {
    Candidate candidate = with_corrected_biases(*best_, target_, data_.fitting, engines_);
    if (always) best_.reset();
    consider(std::move(candidate));
  }

  void consider(Candidate candidate) {
    if (!candidate.bias_corrected) {
      const Calibrated& source = *candidate.source;
      candidate.quantized = write_qdq(source.graph, source.statistics, target_, candidate.tuning);
    }
    const Verdict verdict = judge_.measure(candidate.quantized);
    candidate.floor = verdict.against_floor();
    double loss = verdict.loss();
    // Only the equalizer's ranges allow for values beyond the calibration's. No measurement on it
    // can credit them for that, and the fewer the samples, the more it matters.
    if (!candidate.tuning.chosen.empty())
      loss /= 1.2 + 12.0 / static_cast<double>(data_.all.size());
    engines_.report("trying recipes", std::min(++tried_, kMostCandidates), kMostCandidates);
    // Within each family the safer come first, and a few samples cannot tell small differences.
    constexpr double kLeastGain = 1.03;
    if (best_ && !(loss * kLeastGain < least_loss_)) return;
    best_ = std::move(candidate);
    least_loss_ = loss;
  }

  const std::shared_ptr<const Calibrated> plain_;
  const Target& target_;
  const SearchData& data_;
  const QuantizeOptions& options_;
  const EngineFactory& engines_;
  const Judge judge_;
  Moments moments_;
  std::optional<Candidate> best_;
  double least_loss_ = 0;
  size_t tried_ = 0;
};

}  // namespace

std::string Candidate::recipe() const {
  const RangeMethod& ranges = tuning.ranges;
  std::string text = ranges.kind == Kind::MinMax    ? "minmax"
                     : ranges.kind == Kind::Entropy ? "entropy"
                     : ranges.kind == Kind::Percentile
                         ? fmt::format("percentile {}", ranges.percentile)
                     : ranges.clipping_weight == 1 ? "mse"
                                                   : "cautious mse";
  if (!tuning.chosen.empty()) text = "channel-wise mse";
  if (!source->gains.empty()) text += ", equalization";
  if (!tuning.weights.empty()) text += ", error feedback";
  if (bias_corrected) text += ", bias correction";
  return remedy.empty() ? text : text + "; " + remedy;
}

Candidate with_corrected_biases(Candidate candidate, const Target& target,
                                std::span<const Tensors> items, const EngineFactory& engines) {
  constexpr size_t kMostItems = 48;
  const Calibrated& source = *candidate.source;
  const Placement placement = place_quantizers(source.graph, source.statistics, target);
  candidate.quantized =
      correct_biases(source.graph, std::move(candidate.quantized), placement.layers,
                     items.first(std::min(kMostItems, items.size())), engines);
  candidate.bias_corrected = true;
  return candidate;
}

SearchData hold_back(const std::vector<Tensors>& items) {
  constexpr size_t kFewestToSplit = 32;
  if (items.size() < kFewestToSplit) return {items, items, items};
  SearchData data{items, {}, {}};
  for (size_t i = 0; i < items.size(); ++i) {
    (i % 4 == 3 ? data.held_back : data.fitting).push_back(items[i]);
  }
  return data;
}

Samples to_samples(const Graph& graph, std::span<const Tensors> items) {
  std::vector<Feeds> feeds;
  for (const Tensors& item : items) feeds.push_back(name_feeds(graph, item));
  return feeds;
}

RangeMethod range_method(const QuantizeOptions& options) {
  return options.method == Kind::Auto ? kCautiousMse
                                      : RangeMethod{options.method, options.percentile};
}

bool needs_search(const QuantizeOptions& options) {
  return options.method == CalibrationMethod::Auto || options.equalize == true ||
         options.error_feedback == true || options.correct_bias == true;
}

Candidate search(std::shared_ptr<const Calibrated> plain, const Target& target,
                 const SearchData& data, const QuantizeOptions& options,
                 const EngineFactory& engines) {
  if (choices(options.equalize, options).back()) {
    plain = with_even_gates(std::move(plain), target, data.all, engines);
  }
  return Search(std::move(plain), target, data, options, engines).run();
}

}  // namespace octet::quant
