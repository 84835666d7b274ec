#pragma once

// Running statistics of activations. They are counts and extremes, never sums, so they are exactly
// the same for any order, batching or merging of the same values.

#include <octet/observer.h>

#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "quant/placement.h"

namespace octet::quant {

/// Empty, with `min` above `max`, until it has seen a value.
struct Range {
  float min = std::numeric_limits<float>::infinity();
  float max = -std::numeric_limits<float>::infinity();

  bool empty() const { return min > max; }
  void merge(const Range& other);
  bool operator==(const Range&) const = default;
};

/// Counts in bins that are fixed in advance: 128 to each power of two, on either side of zero.
/// Magnitudes more than `kOctaves` powers of two below the largest count as zero.
class Histogram {
 public:
  static constexpr int kOctaves = 20;

  struct Bin {
    float low = 0;  ///< `low` and `high` are both 0 for the bin of zeros.
    float high = 0;
    uint64_t count = 0;

    bool operator==(const Bin&) const = default;
  };

  /// `largest` is the greatest finite magnitude among the values. Others are passed over.
  void add(std::span<const float> values, float largest);
  /// Counts a finite value `count` times.
  void add(float value, uint64_t count);
  void merge(const Histogram& other);

  /// The bins that are not empty, in ascending order.
  std::vector<Bin> bins() const;

 private:
  void cover(float magnitude);

  int32_t floor_ = 0;             // The highest magnitude code that counts as zero.
  std::vector<uint64_t> counts_;  // Positive and negative in turn, by code above `floor_`.
};

struct TensorStatistics {
  Range range;  ///< Of the finite values, as is all else.
  uint64_t non_finite = 0;
  /// 1 or -1. `channels` is empty if the tensor has no such axis, or its length varies.
  int channel_axis = 1;
  std::vector<Range> channels;
  Histogram histogram;

  void add(const Tensor& tensor, bool with_histogram = true);
  void merge(const TensorStatistics& other);
};

/// By tensor name, subgraphs included. A tensor that no run reached has an empty range.
using Statistics = std::map<std::string, TensorStatistics>;

/// Empty statistics for each source of each quantizer: what there is to collect. The channel axis
/// is the last for a tensor that a MatMul reads.
Statistics statistics_needed(const Graph& graph, const Placement& placement);

/// The union of the ranges of the quantizer's sources.
Range observed_range(const Graph& graph, const Quantizer& quantizer, const Statistics& statistics);

/// Adds to the entries that `statistics` has, which must outlive it. Safe under concurrent runs.
class StatisticsObserver final : public Observer {
 public:
  explicit StatisticsObserver(Statistics& statistics, bool with_histograms = true)
      : statistics_(statistics), with_histograms_(with_histograms) {}

  bool wants(const std::string& value) override { return statistics_.contains(value); }
  void observe(const std::string& value, const Tensor& tensor) override;

 private:
  Statistics& statistics_;
  bool with_histograms_;
  std::mutex mutex_;
};

}  // namespace octet::quant
