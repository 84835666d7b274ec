#include "quant/calibrate/ranges.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace octet::quant {
namespace {

/// One sign of a histogram: `counts[i]` elements have a size of about (i + 0.5) * width.
struct Side {
  Side(const Histogram& histogram, int sign, float extreme)
      : width(histogram.width()), extreme(extreme), counts(Histogram::kLastBin + 1) {
    // Bin 0 is left out: it is mostly exact zeros, which every range represents.
    for (int i = 1; i <= Histogram::kLastBin; ++i) {
      counts[i] = static_cast<double>(histogram.count(sign * i));
    }
  }

  double size_at(size_t bin) const { return std::min((bin + 0.5) * width, double{extreme}); }

  double clipping_error(double limit) const {
    double error = 0;
    for (size_t i = counts.size(); i-- > 0 && size_at(i) > limit;) {
      error += counts[i] * (size_at(i) - limit) * (size_at(i) - limit);
    }
    return error;
  }

  /// The least limit that clips at most `allowed` elements.
  float limit_clipping(double allowed) const {
    size_t bins = counts.size();
    for (double clipped = 0; bins > 1 && (clipped += counts[bins - 1]) <= allowed;) --bins;
    return std::min(extreme, static_cast<float>(bins * width));
  }

  double width;
  float extreme;
  std::vector<double> counts;
};

double sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double step_count(const Profile& profile) {
  const Range codes = code_range(profile.activation_type);
  return codes.high - codes.low;
}

Range least_squares_range(const Side& below, const Side& above, double clipping_weight,
                          const Profile& profile) {
  constexpr int kLimits = 128;
  const double rounded = sum(below.counts) + sum(above.counts);
  std::vector<double> error_above(kLimits + 1);
  for (int j = 1; j <= kLimits; ++j) {
    error_above[j] = above.clipping_error(double{above.extreme} * j / kLimits);
  }
  Range best;
  double least = std::numeric_limits<double>::infinity();
  for (int i = kLimits; i > 0; --i) {
    const float low = below.extreme / kLimits * static_cast<float>(i);
    const double error_below = below.clipping_error(low);
    for (int j = kLimits; j > 0; --j) {
      const float high = above.extreme / kLimits * static_cast<float>(j);
      const double span =
          profile.symmetric_activations ? 2.0 * std::max(low, high) : double{low} + high;
      const double step = span / step_count(profile);
      const double error =
          rounded * step * step / 12 + clipping_weight * (error_below + error_above[j]);
      if (error < least) {
        least = error;
        best = {-low, high};
      }
    }
  }
  return best;
}

/// The divergence between the counts clipped to `bins` and the same drawn with `levels` levels.
double divergence(std::span<const double> counts, size_t bins, size_t levels) {
  const double total = sum(counts);
  const double kept = sum(counts.first(bins));
  double result = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t begin = bins * level / levels;
    const auto merged = counts.subspan(begin, bins * (level + 1) / levels - begin);
    const auto used = std::count_if(merged.begin(), merged.end(), [](double n) { return n > 0; });
    // Half an element stands in where only clipped ones land.
    const double q = (used > 0 ? sum(merged) / static_cast<double>(used) : 0.5) / (kept + 0.5);
    for (size_t i = 0; i < merged.size(); ++i) {
      const double p = (merged[i] + (begin + i + 1 == bins ? total - kept : 0)) / total;
      if (p > 0) result += p * std::log(p / q);
    }
  }
  return result;
}

Range least_divergent_range(const Side& below, const Side& above, const Profile& profile) {
  std::vector<double> counts = above.counts;
  for (size_t i = 0; i < counts.size(); ++i) counts[i] += below.counts[i];
  while (!counts.empty() && counts.back() == 0) counts.pop_back();
  const bool both_signs = profile.symmetric_activations || (below.extreme > 0 && above.extreme > 0);
  const auto levels = static_cast<size_t>(step_count(profile) + 1) / (both_signs ? 2 : 1);

  size_t best = counts.size();
  double least = std::numeric_limits<double>::infinity();
  constexpr size_t kStride = 16;
  // With as few bins as levels the divergence vanishes for any data, so the search stops short.
  for (size_t bins = counts.size(); bins >= 2 * levels; bins -= kStride) {
    if (const double value = divergence(counts, bins, levels); value < least) {
      least = value;
      best = bins;
    }
  }
  const auto limit = static_cast<float>(static_cast<double>(best) * above.width);
  return {-std::min(limit, below.extreme), std::min(limit, above.extreme)};
}

}  // namespace

Range choose_range(const TensorStatistics& statistics, const RangeMethod& method,
                   const Profile& profile) {
  Range extremes = statistics.range;
  extremes.include({0, 0});
  const Histogram& histogram = statistics.histogram;
  if (histogram.empty()) return extremes;
  const Side below(histogram, -1, -extremes.low);
  const Side above(histogram, 1, extremes.high);
  switch (method.kind) {
    case CalibrationMethod::Auto:
    case CalibrationMethod::MinMax: break;
    case CalibrationMethod::Percentile: {
      const double total =
          sum(below.counts) + sum(above.counts) + static_cast<double>(histogram.count(0));
      const double allowed = total * (1 - method.percentile / 100);
      return {-below.limit_clipping(allowed), above.limit_clipping(allowed)};
    }
    case CalibrationMethod::Entropy: return least_divergent_range(below, above, profile);
    case CalibrationMethod::Mse:
      return least_squares_range(below, above, method.clipping_weight, profile);
  }
  return extremes;
}

Range code_range(DataType type) {
  const float levels = element_size(type) == 1 ? 256 : 65536;
  const bool is_signed = type == DataType::Int8 || type == DataType::Int16;
  return is_signed ? Range{-levels / 2, levels / 2 - 1} : Range{0, levels - 1};
}

Encoding encode_range(Range range, const Profile& profile) {
  // For a tensor that is always zero. Small, because a layer's bias is counted in multiples of it.
  constexpr double kIdleScale = 1.0 / 65536;
  // Keeps the product of two scales a normal float.
  constexpr double kLeastScale = 1e-18;
  range.include({0, 0});
  const Range codes = code_range(profile.activation_type);
  const double steps = step_count(profile);
  const double exact = profile.symmetric_activations ? 2.0 * range.magnitude() / (steps - 1)
                                                     : (double{range.high} - range.low) / steps;
  const double scale = exact == 0 ? kIdleScale : std::max(exact, kLeastScale);
  const double offset =
      profile.symmetric_activations ? (steps + 1) / 2 : std::nearbyint(-range.low / scale);
  return {static_cast<float>(scale), static_cast<int32_t>(codes.low + offset)};
}

}  // namespace octet::quant
