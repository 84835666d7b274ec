#pragma once

// What calibration remembers about each float tensor. Everything here is an extreme or a count, so
// it does not depend on the order or the batching of the samples, and two records merge exactly.

#include <octet/tensor.h>

#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace octet::quant {

/// Empty until it includes something.
struct Range {
  float low = std::numeric_limits<float>::infinity();
  float high = -std::numeric_limits<float>::infinity();

  bool empty() const { return low > high; }
  float magnitude() const;
  void include(const Range& other);
};

/// The extremes of the finite elements. Adds the number of the others to `not_finite`.
Range finite_range(std::span<const float> values, uint64_t& not_finite);

/// Counts x in bin trunc(x / width). The width is a power of two that doubles as larger values
/// arrive, which joins whole bins.
class Histogram {
 public:
  /// Bins are numbered from -kLastBin to kLastBin.
  static constexpr int kLastBin = 2047;

  Histogram() = default;
  /// Throws unless the two are as `exponent` and `counts` return them.
  Histogram(int exponent, std::vector<uint64_t> counts);

  /// The values must be finite, and at most `magnitude` in size.
  void add(std::span<const float> values, float magnitude);
  void merge(Histogram other);

  bool empty() const { return counts_.empty(); }
  uint64_t count(int bin) const { return counts_[bin + kLastBin]; }
  float width() const;
  int exponent() const { return exponent_; }
  const std::vector<uint64_t>& counts() const { return counts_; }

 private:
  static constexpr int kLeastExponent = -100;

  void widen(int exponent);

  int exponent_ = kLeastExponent;  ///< Of the width.
  std::vector<uint64_t> counts_;
};

struct TensorStatistics {
  Shape shape;  ///< -1 where the samples differed.
  Range range;
  uint64_t not_finite = 0;
  Histogram histogram;

  /// The rank must be the same for `shape` to mean anything; otherwise it becomes empty.
  void merge(const TensorStatistics& other);
};

/// By value name. A value that is not here is not float, or was never computed.
class StatisticsTable {
 public:
  /// Passes over a tensor that is not float32.
  void add(const std::string& value, const Tensor& tensor, bool with_histogram);
  void merge(const StatisticsTable& other);
  /// Takes from `other` just the values that this lacks.
  void fill_from(const StatisticsTable& other) {
    tensors_.insert(other.tensors_.begin(), other.tensors_.end());
  }

  const TensorStatistics* find(const std::string& value) const;

  std::string to_json() const;
  static StatisticsTable from_json(std::string_view text);

 private:
  void merge(const std::string& value, const TensorStatistics& statistics);

  std::map<std::string, TensorStatistics> tensors_;
};

}  // namespace octet::quant
