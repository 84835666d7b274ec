#include "vision/taps.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/aligned.h"

namespace octet::vision {
namespace {

double triangle(double x) { return std::max(0.0, 1 - std::abs(x)); }

double cubic(double x) {
  constexpr double kA = -0.5;
  x = std::abs(x);
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }

class TapsBuilder {
 public:
  /// Adds the next run. Some weight is not zero.
  void add(int64_t first, std::span<const int32_t> weights) {
    for (; weights.front() == 0 && weights.size() > 1; ++first) weights = weights.subspan(1);
    while (weights.back() == 0 && weights.size() > 1) weights = weights.first(weights.size() - 1);
    taps_.runs.push_back({first, std::ssize(weights)});
    taps_.stride = std::max(taps_.stride, round_up(std::ssize(weights), 2));
    packed_.insert(packed_.end(), weights.begin(), weights.end());
  }

  Taps finish() {
    taps_.weights.resize(taps_.runs.size() * taps_.stride);
    const int32_t* from = packed_.data();
    for (size_t i = 0; i < taps_.runs.size(); from += taps_.runs[i++].count) {
      std::copy_n(from, taps_.runs[i].count, &taps_.weights[i * taps_.stride]);
    }
    return std::move(taps_);
  }

 private:
  Taps taps_;
  std::vector<int32_t> packed_;
};

double step_of(const AxisGeometry& axis) {
  return static_cast<double>(axis.source) / static_cast<double>(axis.resized);
}

Taps nearest_taps(const AxisGeometry& axis) {
  constexpr std::array<int32_t, 1> kWhole = {1 << kPillowPrecision};
  const double step = step_of(axis);
  TapsBuilder taps;
  // Summed rather than multiplied, so that ties fall as they do in Pillow.
  double centre = step / 2;
  for (int64_t i = 0; i < axis.first() + axis.count(); ++i, centre += step) {
    if (i >= axis.first())
      taps.add(std::min(static_cast<int64_t>(centre), axis.source - 1), kWhole);
  }
  return taps.finish();
}

Taps filter_taps(const AxisGeometry& axis, double (*kernel)(double), double support) {
  const double step = step_of(axis);
  const double spread = std::max(step, 1.0);  // Widening the kernel is what antialiases.
  const double radius = support * spread;
  TapsBuilder taps;
  std::vector<double> exact;
  std::vector<int32_t> weights;
  for (int64_t i = axis.first(); i < axis.first() + axis.count(); ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const auto first = static_cast<int64_t>(std::max(std::floor(centre - radius + 0.5), 0.0));
    const auto last =
        std::min(static_cast<int64_t>(std::floor(centre + radius + 0.5)), axis.source);
    exact.clear();
    double total = 0;
    for (int64_t j = first; j < last; ++j) {
      total += exact.emplace_back(kernel((static_cast<double>(j) - centre + 0.5) * (1 / spread)));
    }
    weights.clear();
    for (const double weight : exact) {
      weights.push_back(
          static_cast<int32_t>(std::lround(weight / total * (1 << kPillowPrecision))));
    }
    taps.add(first, weights);
  }
  return taps.finish();
}

/// The mixture of double and float is OpenCV's.
Taps opencv_taps(const AxisGeometry& axis, bool stops_at_edges) {
  const double step = 1 / (static_cast<double>(axis.resized) / static_cast<double>(axis.source));
  const auto to_weight = [](float share) {
    return static_cast<int32_t>(std::lrint(share * (1 << kOpenCvPrecision)));
  };
  TapsBuilder taps;
  for (int64_t i = axis.first(); i < axis.first() + axis.count(); ++i) {
    const auto position = static_cast<float>((static_cast<double>(i) + 0.5) * step - 0.5);
    auto first = static_cast<int64_t>(std::floor(position));
    float share = position - std::floor(position);
    if (stops_at_edges && (first < 0 || first >= axis.source - 1)) {
      first = std::clamp<int64_t>(first, 0, axis.source - 1);
      share = 0;
    }
    taps.add(first, std::array{to_weight(1 - share), to_weight(share)});
  }
  return taps.finish();
}

}  // namespace

Taps taps_across(const AxisGeometry& axis, ResizeFilter filter) {
  switch (filter) {
    case ResizeFilter::Bilinear: return filter_taps(axis, triangle, 1);
    case ResizeFilter::Bicubic: return filter_taps(axis, cubic, 2);
    case ResizeFilter::Lanczos: return filter_taps(axis, lanczos, 3);
    case ResizeFilter::OpenCv: return opencv_taps(axis, true);
    case ResizeFilter::Nearest: break;
  }
  return nearest_taps(axis);
}

Taps taps_down(const AxisGeometry& axis, ResizeFilter filter) {
  return filter == ResizeFilter::OpenCv ? opencv_taps(axis, false) : taps_across(axis, filter);
}

}  // namespace octet::vision
