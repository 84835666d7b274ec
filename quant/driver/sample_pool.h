#pragma once

// Samples as items: single inputs, free of the batches and the order that they came in.

#include <map>
#include <optional>

#include "quant/driver/engine_factory.h"

namespace octet::quant {

/// Cuts batches into items, for a model that treats the rows of a batch apart.
class BatchSplitter {
 public:
  /// Both must outlive it.
  BatchSplitter(const Graph& graph, const EngineFactory& engines)
      : graph_(graph), engines_(engines) {}

  /// The items share the feeds' memory. A sample that is no such batch is one item.
  std::vector<Tensors> split(const Feeds& feeds);

 private:
  bool rows_are_independent(const Tensors& batch, const Tensors& last_row) const;

  const Graph& graph_;
  const EngineFactory& engines_;
  std::optional<bool> independent_;
};

/// Keeps a bounded number of the items offered, chosen and ordered by their contents alone.
class SamplePool {
 public:
  static constexpr size_t kMostItems = 256;
  static constexpr size_t kMostBytes = size_t{512} << 20;

  void offer(const Tensors& item);
  std::vector<Tensors> items() const;

 private:
  std::map<uint64_t, Tensors> kept_;  ///< By hash: the least ones stay.
  uint64_t least_dropped_ = UINT64_MAX;
  size_t bytes_ = 0;
};

}  // namespace octet::quant
