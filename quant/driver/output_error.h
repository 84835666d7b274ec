#pragma once

// How far one model's outputs are from another's, over samples, and whether that will do.

#include <octet/quantize.h>

#include <memory>
#include <span>

#include "quant/measure/tally.h"

namespace octet::quant {

/// How a result stands against some limits.
struct Shortfall {
  /// The error over the error allowed, for the limit that is missed most or met most narrowly.
  double ratio = 0;
  /// Such as "output 'y' has a KL of 0.44, above 0.02". Empty if every limit is met.
  std::string text = {};

  bool met() const { return ratio <= 1; }
};

/// The least that a result with no options should reach.
AccuracyBudget quality_floor(OutputKind kind);

class OutputError {
 public:
  OutputError() = default;
  /// Keeps so many of each output's worst samples.
  explicit OutputError(std::shared_ptr<const Readings> readings, size_t worst = 0);

  /// `sample` may repeat, for the items of a batch.
  void add(size_t sample, InputSize image, std::span<const Tensor> expected,
           std::span<const Tensor> actual);

  std::vector<OutputComparison> outputs() const;
  /// Of the first output that has such a figure, or else NaN.
  double top1_agreement() const;
  double mean_kl() const;
  /// Of the worst output.
  double sqnr_db() const;

  /// One number to minimise, whatever the kinds: see `Tally::loss`.
  double loss() const;
  /// Throws if a limit applies to no output. `max_drop` is left to whoever has the labels.
  Shortfall against(const AccuracyBudget& budget) const;
  Shortfall against_floor() const;
  /// What shows that the model is of no use; empty if nothing does.
  std::string collapse() const;

 private:
  struct Output {
    Tally tally;
    std::vector<std::pair<double, WorstSample>> worst;  ///< With how bad each is, worst first.
  };

  const Reading& reading(size_t i) const { return readings_->outputs[i]; }
  OutputFigures figures(size_t i) const { return outputs_[i].tally.figures(reading(i)); }
  double first_figure(std::optional<double> OutputFigures::*figure) const;
  Shortfall against_floor(size_t i) const;
  /// Null unless the sample is now among the output's worst.
  WorstSample* rank(size_t i, size_t sample, const Tally& tally);

  std::shared_ptr<const Readings> readings_;
  size_t most_worst_ = 0;
  std::vector<Output> outputs_;
};

}  // namespace octet::quant
