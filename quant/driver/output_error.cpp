#include "quant/driver/output_error.h"

#include <algorithm>
#include <cmath>

#include "quant/measure/detections.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

using Kind = OutputKind;

/// One member of a budget, and the figure that it bounds.
struct Limit {
  std::optional<double> AccuracyBudget::*bound;
  std::optional<double> (*figure)(const OutputFigures&);
  double (*error)(double figure);  ///< 0 for a perfect figure, and growing.
  const char* name;
  const char* needs;
};

constexpr auto kShort = [](double figure) { return 1 - figure; };

constexpr Limit kLimits[] = {
    {&AccuracyBudget::max_kl, [](const OutputFigures& f) { return f.mean_kl; },
     [](double kl) { return kl; }, "a KL", "class scores, decisions or next-token logits"},
    {&AccuracyBudget::min_agreement, [](const OutputFigures& f) { return f.agreement; }, kShort,
     "an agreement", "classes, decisions, next-token logits or boxes found"},
    {&AccuracyBudget::min_cosine, [](const OutputFigures& f) { return f.mean_cosine; }, kShort,
     "a mean cosine", "embeddings"},
    {&AccuracyBudget::min_iou, [](const OutputFigures& f) { return f.iou; }, kShort, "an IoU",
     "a mask or a detector that finds something in the samples"},
    {&AccuracyBudget::min_sqnr, [](const OutputFigures& f) { return std::optional(f.sqnr_db); },
     [](double decibels) { return std::pow(10, -decibels / 10); }, "an SQNR", "an output"},
};

std::string subject(const Reading& reading) {
  return reading.kind == Kind::Detections ? "the detections have"
                                          : fmt::format("output '{}' has", reading.name);
}

void keep_worse(Shortfall& worst, Shortfall other) {
  if (other.ratio > worst.ratio) worst = std::move(other);
}

Shortfall measure(const Reading& reading, const OutputFigures& figures,
                  const AccuracyBudget& budget) {
  Shortfall worst;
  for (const Limit& limit : kLimits) {
    const std::optional<double> bound = budget.*limit.bound, figure = limit.figure(figures);
    if (!bound || !figure) continue;
    Shortfall shortfall{limit.error(*figure) / std::max(limit.error(*bound), 1e-30)};
    if (!shortfall.met()) {
      const bool own = limit.bound == &AccuracyBudget::min_sqnr;
      shortfall.text = fmt::format(
          "{} {} of {:.4g}{}, {} {:g}", subject(own ? Reading{reading.name} : reading), limit.name,
          *figure, own ? " dB" : "", *figure > *bound ? "above" : "below", *bound);
    }
    keep_worse(worst, std::move(shortfall));
  }
  return worst;
}

/// One decision or box more or less would move an IoU of so few past any limit.
bool is_anecdote(const Reading& reading, const Tally& tally) {
  return tally.extent < (reading.kind == Kind::Detections ? 5 : 50);
}

bool has_collapsed(const Reading& reading, const Tally& tally) {
  const OutputFigures f = tally.figures(reading);
  // Low agreement alone may only mean that the float model's own top scores are close.
  const bool noisy = f.sqnr_db < 15;
  const bool disagrees = f.agreement.value_or(1) < 0.6;
  const bool misses = f.iou.value_or(1) < 0.4 && !is_anecdote(reading, tally);
  const double kl = f.mean_kl.value_or(0);
  switch (reading.kind) {
    case Kind::Classes:
      if (reading.scale == Scale::Picked) return disagrees;
      return f.sqnr_db < 6 || kl > 1.5 || (noisy && (disagrees || kl > 0.5));
    case Kind::Decisions:
      return misses || (noisy && (disagrees || kl > 0.5)) ||
             (reading.scale == Scale::Logits && f.sqnr_db < 6);
    case Kind::Embeddings: return f.mean_cosine.value_or(1) < 0.85;
    case Kind::Detections: return misses;
    case Kind::Tokens: return kl > 1.5 || (noisy && f.agreement.value_or(1) < 0.3);
    case Kind::Signal: break;
  }
  return !reading.state && f.sqnr_db < 6;
}

/// What the worst samples are ordered by: the figure that a user would look at.
double badness(const Reading& reading, const Tally& tally) {
  const OutputFigures figures = tally.figures(reading);
  if (figures.iou) return tally.extent - tally.overlap + figures.mean_kl.value_or(0);
  if (figures.mean_kl) return *figures.mean_kl;
  if (figures.worst_cosine) return 1 - *figures.worst_cosine;
  return reading.kind == Kind::Detections || tally.power.noise == 0 ? 0 : tally.loss(reading);
}

}  // namespace

AccuracyBudget quality_floor(OutputKind kind) {
  switch (kind) {
    case Kind::Classes: return {.max_kl = 0.02};
    case Kind::Decisions: return {.max_kl = 0.02, .min_iou = 0.9};
    case Kind::Embeddings: return {.min_cosine = 0.99};
    case Kind::Detections: return {.min_iou = 0.8};
    case Kind::Tokens: return {.max_kl = 0.05};
    case Kind::Signal: break;
  }
  return {.min_sqnr = 20};
}

OutputError::OutputError(std::shared_ptr<const Readings> readings, size_t worst)
    : readings_(std::move(readings)), most_worst_(worst), outputs_(readings_->outputs.size()) {}

void OutputError::add(size_t sample, InputSize image, std::span<const Tensor> expected,
                      std::span<const Tensor> actual) {
  const MatchedDetections boxes = readings_->heads.empty()
                                      ? MatchedDetections{}
                                      : tally_detections(readings_->heads, image, expected, actual);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Tally tally = tally_output(reading(i), expected[i], actual[i]);
    const bool detects = reading(i).kind == Kind::Detections;
    if (detects) tally.add(boxes.tally);
    if (boxes.power.contains(i)) tally.power = boxes.power.at(i);
    outputs_[i].tally.add(tally);
    WorstSample* worst = rank(i, sample, tally);
    if (worst && detects) {
      worst->reference_boxes = boxes.reference;
      worst->quantized_boxes = boxes.quantized;
    } else if (worst) {
      worst->mask = draw_mask(reading(i), expected[i], actual[i]);
    }
  }
}

WorstSample* OutputError::rank(size_t i, size_t sample, const Tally& tally) {
  auto& worst = outputs_[i].worst;
  const double bad = most_worst_ == 0 ? 0 : badness(reading(i), tally);
  const auto same = std::ranges::find(worst, sample, [](const auto& w) { return w.second.index; });
  if (bad <= (same == worst.end() ? 0 : same->first)) return nullptr;
  if (same != worst.end()) worst.erase(same);
  const size_t place = std::ranges::count_if(worst, [&](const auto& w) { return w.first >= bad; });
  if (place >= most_worst_) return nullptr;
  if (worst.size() == most_worst_) worst.pop_back();
  const WorstSample entry{.index = sample, .figures = tally.figures(reading(i))};
  return &worst.emplace(worst.begin() + static_cast<ptrdiff_t>(place), bad, entry)->second;
}

std::vector<OutputComparison> OutputError::outputs() const {
  std::vector<OutputComparison> outputs;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs.push_back({reading(i).name, reading(i).kind, figures(i), against_floor(i).text, {}});
    for (const auto& [bad, sample] : outputs_[i].worst) outputs.back().worst.push_back(sample);
  }
  return outputs;
}

double OutputError::first_figure(std::optional<double> OutputFigures::*figure) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (const std::optional<double> value = figures(i).*figure) return *value;
  }
  return NAN;
}

double OutputError::top1_agreement() const { return first_figure(&OutputFigures::agreement); }

double OutputError::mean_kl() const { return first_figure(&OutputFigures::mean_kl); }

double OutputError::sqnr_db() const {
  double worst = SignalAndNoise{}.decibels();
  for (const Output& output : outputs_) worst = std::min(worst, output.tally.power.decibels());
  return worst;
}

double OutputError::loss() const {
  // Each kind counts alike, however many outputs it is spread over.
  std::map<Kind, std::vector<double>> losses;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!reading(i).state) losses[reading(i).kind].push_back(outputs_[i].tally.loss(reading(i)));
  }
  double sum = 0;
  for (const auto& [kind, each] : losses) sum += mean(each);
  return sum;
}

Shortfall OutputError::against(const AccuracyBudget& budget) const {
  if (const Kind first = reading(0).kind;
      budget.max_drop && first != Kind::Classes && first != Kind::Decisions) {
    fail(ErrorCode::InvalidArgument,
         "a budget on top-1 accuracy cannot bind: output '{}' is judged as {}, not as classes",
         reading(0).name, to_string(first));
  }
  for (const Limit& limit : kLimits) {
    bool binds = !(budget.*limit.bound);
    for (size_t i = 0; i < outputs_.size(); ++i) binds |= limit.figure(figures(i)).has_value();
    if (binds) continue;
    std::string kinds;
    for (size_t i = 0; i < std::min<size_t>(outputs_.size(), 4); ++i) {
      kinds += fmt::format("{}'{}' as {}", i == 0 ? "" : ", ", reading(i).name,
                           to_string(reading(i).kind));
    }
    fail(ErrorCode::InvalidArgument,
         "a budget on {} cannot bind: it needs {}, and the outputs are judged so: {}. Choose "
         "another budget, or give the output's kind",
         limit.name, limit.needs, kinds);
  }
  Shortfall worst;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    keep_worse(worst, measure(reading(i), figures(i), budget));
  }
  return worst;
}

Shortfall OutputError::against_floor(size_t i) const {
  if (reading(i).state) return {};
  AccuracyBudget floor = quality_floor(reading(i).kind);
  if (is_anecdote(reading(i), outputs_[i].tally)) floor.min_iou = std::nullopt;
  if (floor.max_kl && reading(i).scale == Scale::Picked) floor.min_agreement = 0.95;
  Shortfall worst = measure(reading(i), figures(i), floor);
  if (reading(i).kind != Kind::Classes || reading(i).scale == Scale::Picked) return worst;
  // Flat scores keep a small KL whatever becomes of them, so their noise has a floor too.
  const bool agrees = figures(i).agreement.value_or(1) >= 0.9;
  keep_worse(worst, measure(reading(i), figures(i), {.min_sqnr = agrees ? 15 : 20}));
  return worst;
}

Shortfall OutputError::against_floor() const {
  Shortfall worst;
  for (size_t i = 0; i < outputs_.size(); ++i) keep_worse(worst, against_floor(i));
  return worst;
}

std::string OutputError::collapse() const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!has_collapsed(reading(i), outputs_[i].tally)) continue;
    std::string text = subject(reading(i));
    for (const Limit& limit : kLimits) {
      const std::optional<double> figure = limit.figure(figures(i));
      if (!figure) continue;
      text += limit.bound == &AccuracyBudget::min_sqnr
                  ? fmt::format(" an SQNR of {:.1f} dB", *figure)
                  : fmt::format(" {} of {:.3g},", limit.name, *figure);
    }
    return text;
  }
  return {};
}

}  // namespace octet::quant

namespace octet {

std::string to_string(OutputKind kind) {
  switch (kind) {
    case OutputKind::Classes: return "classes";
    case OutputKind::Decisions: return "decisions";
    case OutputKind::Embeddings: return "embeddings";
    case OutputKind::Detections: return "detections";
    case OutputKind::Tokens: return "tokens";
    case OutputKind::Signal: break;
  }
  return "signal";
}

}  // namespace octet
