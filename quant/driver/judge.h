#pragma once

#include "quant/driver/engine_factory.h"
#include "quant/driver/output_error.h"

namespace octet::quant {

struct Verdict {
  OutputError error;
  double top1_drop = 0;  ///< 0 without labels.

  /// Over all outputs, whatever their kinds. It is about 1 at the quality floor.
  double loss() const { return error.loss(); }
  /// Throws if a limit applies to no output.
  Shortfall against(const AccuracyBudget& budget) const;
  /// Each output against the `quality_floor` of its kind.
  Shortfall against_floor() const { return error.against_floor(); }
};

/// What the outputs mean, from a run of `engine`, which holds the graph, on an early sample.
std::shared_ptr<const Readings> read_outputs(const Graph& graph, const Engine& engine,
                                             const Samples& samples, const OutputKinds& kinds,
                                             const EngineFactory& engines);

/// Measures graphs against the float model's outputs on fixed samples.
class Judge {
 public:
  /// `labels` is empty, or has the class of each sample. `engines` must outlive it.
  Judge(const Graph& reference, Samples samples, std::vector<int64_t> labels,
        const EngineFactory& engines, const OutputKinds& kinds = {});

  /// On at most the first `limit` samples.
  Verdict measure(const Graph& graph, size_t limit = SIZE_MAX) const;

  /// Throws if a limit applies to no output.
  void require_binding(const AccuracyBudget& budget) const;

  /// The first usable sample.
  const Tensors& example() const { return example_; }

 private:
  const EngineFactory& engines_;
  Samples samples_;
  std::vector<int64_t> labels_;
  std::shared_ptr<const Readings> readings_;
  std::vector<std::pair<size_t, Tensors>> expected_;  ///< For each usable sample, with its index.
  std::vector<InputSize> image_sizes_;                ///< Of the same samples.
  Tensors example_;
};

}  // namespace octet::quant
