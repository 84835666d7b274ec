#include "quant/calibrate/statistics.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/fail.h"

namespace octet::quant {
namespace {

constexpr size_t kBins = 2 * Histogram::kLastBin + 1;
constexpr int kBinBits = 11;

using Floats = float __attribute__((vector_size(16)));

}  // namespace

float Range::magnitude() const { return empty() ? 0 : std::max(-low, high); }

void Range::include(const Range& other) {
  // Adding zero turns -0 into 0, which would otherwise depend on the order.
  low = std::min(low, other.low) + 0.0f;
  high = std::max(high, other.high) + 0.0f;
}

Range finite_range(std::span<const float> values, uint64_t& not_finite) {
  Range range;
  Floats low = Floats{} + range.low;
  Floats high = Floats{} + range.high;
  Floats poison{};  // Stays zero while every element is finite.
  size_t done = 0;
  for (; done + 4 <= values.size(); done += 4) {
    Floats x;
    std::memcpy(&x, &values[done], sizeof x);
    low = x < low ? x : low;
    high = x > high ? x : high;
    poison += x * 0.0f;
  }
  if (poison[0] + poison[1] + poison[2] + poison[3] == 0) {
    for (int lane = 0; lane < 4; ++lane) range.include({low[lane], high[lane]});
    values = values.subspan(done);
  }
  for (const float value : values) {
    if (std::isfinite(value)) {
      range.include({value, value});
    } else {
      ++not_finite;
    }
  }
  return range;
}

Histogram::Histogram(int exponent, std::vector<uint64_t> counts)
    : exponent_(exponent), counts_(std::move(counts)) {
  if (counts_.size() != kBins || exponent < kLeastExponent || exponent > 128 - kBinBits) {
    fail(ErrorCode::InvalidArgument, "a histogram has the wrong size or bin width");
  }
}

float Histogram::width() const { return std::ldexp(1.0f, exponent_); }

void Histogram::widen(int exponent) {
  counts_.resize(kBins);
  if (exponent <= exponent_) return;
  const int joined = 1 << std::min(exponent - exponent_, kBinBits);
  std::vector<uint64_t> counts(kBins);
  for (int bin = -kLastBin; bin <= kLastBin; ++bin) counts[bin / joined + kLastBin] += count(bin);
  counts_ = std::move(counts);
  exponent_ = exponent;
}

void Histogram::add(std::span<const float> values, float magnitude) {
  widen(magnitude > 0 ? std::ilogb(magnitude) + 1 - kBinBits : kLeastExponent);
  const float scale = std::ldexp(1.0f, -exponent_);
  // Half of a Relu's output falls in bin 0. Sending that to spare counters in turn keeps each
  // increment from waiting for the one before.
  constexpr size_t kSpares = 16;
  constexpr size_t kChunk = 1024;
  counts_.resize(kBins + kSpares);
  int slots[kChunk];
  for (size_t begin = 0; begin < values.size(); begin += kChunk) {
    const int count = static_cast<int>(std::min(kChunk, values.size() - begin));
    const float* chunk = &values[begin];
    for (int i = 0; i < count; ++i) {
      const int bin = static_cast<int>(chunk[i] * scale);
      slots[i] = bin == 0 ? int{kBins} + (i & int{kSpares - 1}) : bin + kLastBin;
    }
    for (int i = 0; i < count; ++i) ++counts_[slots[i]];
  }
  for (size_t spare = 0; spare < kSpares; ++spare) counts_[kLastBin] += counts_[kBins + spare];
  counts_.resize(kBins);
}

void Histogram::merge(Histogram other) {
  if (other.empty()) return;
  widen(other.exponent_);
  other.widen(exponent_);
  for (size_t i = 0; i < kBins; ++i) counts_[i] += other.counts_[i];
}

void TensorStatistics::merge(const TensorStatistics& other) {
  if (shape.size() != other.shape.size()) shape = {};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != other.shape[axis]) shape[axis] = -1;
  }
  range.include(other.range);
  not_finite += other.not_finite;
  histogram.merge(other.histogram);
}

void StatisticsTable::add(const std::string& value, const Tensor& tensor, bool with_histogram) {
  if (tensor.type() != DataType::Float32) return;
  const std::span<const float> values = tensor.values<float>();
  TensorStatistics seen;
  seen.shape = tensor.shape();
  seen.range = finite_range(values, seen.not_finite);
  merge(value, seen);
  if (!with_histogram) return;
  Histogram& histogram = tensors_[value].histogram;
  if (seen.not_finite > 0) {
    std::vector<float> finite(values.begin(), values.end());
    std::erase_if(finite, [](float x) { return !std::isfinite(x); });
    histogram.add(finite, seen.range.magnitude());
  } else {
    histogram.add(values, seen.range.magnitude());
  }
}

void StatisticsTable::merge(const std::string& value, const TensorStatistics& statistics) {
  const auto [entry, added] = tensors_.try_emplace(value, statistics);
  if (!added) entry->second.merge(statistics);
}

void StatisticsTable::merge(const StatisticsTable& other) {
  for (const auto& [value, statistics] : other.tensors_) merge(value, statistics);
}

const TensorStatistics* StatisticsTable::find(const std::string& value) const {
  const auto entry = tensors_.find(value);
  return entry == tensors_.end() ? nullptr : &entry->second;
}

}  // namespace octet::quant
