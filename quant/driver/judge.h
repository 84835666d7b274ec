#pragma once

#include "quant/driver/engine_factory.h"
#include "quant/driver/output_error.h"

namespace octet::quant {

struct Verdict {
  OutputError error;
  double top1_drop = 0;  ///< 0 without labels.
};

/// Measures graphs against the float model's outputs on fixed samples.
class Judge {
 public:
  /// `labels` is empty, or has the class of each sample. `engines` must outlive it.
  Judge(const Graph& reference, Samples samples, std::vector<int64_t> labels,
        const EngineFactory& engines);

  /// On at most the first `limit` samples.
  Verdict measure(const Graph& graph, size_t limit = SIZE_MAX) const;

  /// The first usable sample.
  const Tensors& example() const { return example_; }

 private:
  const EngineFactory& engines_;
  Samples samples_;
  std::vector<int64_t> labels_;
  std::vector<std::pair<size_t, Tensors>> expected_;  ///< For each usable sample, with its index.
  Tensors example_;
};

}  // namespace octet::quant
