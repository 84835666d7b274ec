#pragma once

// Finding the best way to quantize a model, by trying and measuring.

#include <octet/quantize.h>

#include "quant/common/record.h"
#include "quant/driver/judge.h"
#include "quant/emit/writers.h"

namespace octet::quant {

/// A float graph, equalized or not, and what calibration saw of it.
struct Calibrated {
  Graph graph;
  StatisticsTable statistics;
  ChannelGains gains = {};
};

/// One way to quantize a model, and the result.
struct Candidate {
  std::shared_ptr<const Calibrated> source;
  Tuning tuning;
  bool bias_corrected = false;
  Graph quantized = {};
  /// Of the search, on the held-back items.
  Shortfall floor = {};
  /// What was done to reach the quality floor, and why; empty if nothing was.
  std::string remedy = {};

  /// For people to read.
  std::string recipe() const;
};

struct SearchData {
  std::vector<Tensors> all;
  std::vector<Tensors> fitting;    ///< What the corrections learn from.
  std::vector<Tensors> held_back;  ///< What candidates are measured on.
};

/// Holds back every fourth item; of very few, it measures on those that it fits.
SearchData hold_back(const std::vector<Tensors>& items);

Samples to_samples(const Graph& graph, std::span<const Tensors> items);

/// The ranges that the options name. `Auto`, with nothing to measure, is a cautious `Mse`.
RangeMethod range_method(const QuantizeOptions& options);

/// Whether the options ask for more than statistics can tell.
bool needs_search(const QuantizeOptions& options);

/// The best candidate that the options allow.
Candidate search(std::shared_ptr<const Calibrated> plain, const Target& target,
                 const SearchData& data, const QuantizeOptions& options,
                 const EngineFactory& engines);

/// Goes through the layers in order, moving each one's bias so that the mean of each output channel
/// is the float model's again, given the quantized and corrected layers before it.
Graph correct_biases(const Graph& reference, Graph quantized, std::span<const NodeId> layers,
                     std::span<const Tensors> items, const EngineFactory& engines);

/// The candidate after `correct_biases` on the first few of the items.
Candidate with_corrected_biases(Candidate candidate, const Target& target,
                                std::span<const Tensors> items, const EngineFactory& engines);

}  // namespace octet::quant
