#include "vision/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace octet::vision {
namespace {

/// Weights are fixed-point numbers with this many fraction bits.
constexpr int kPrecision = 22;
constexpr int32_t kHalf = 1 << (kPrecision - 1);

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kPrecision, 0, 255)); }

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

/// For each output position along one axis, the run of input positions that it sums.
struct Taps {
  struct Run {
    int64_t first;
    int64_t count;
  };
  std::vector<Run> runs;
  std::vector<int32_t> weights;  ///< Those of each run in turn.

  int64_t size() const { return std::ssize(runs); }
  int64_t input_begin() const { return runs.front().first; }
  int64_t input_end() const { return runs.back().first + runs.back().count; }
};

Taps nearest_taps(int64_t input, ResizedAxis axis) {
  const double step = static_cast<double>(input) / static_cast<double>(axis.length);
  Taps taps;
  // Summed rather than multiplied, so that ties fall as they do in Pillow.
  double centre = step / 2;
  for (int64_t i = 0; i < axis.first + axis.count; ++i, centre += step) {
    if (i >= axis.first)
      taps.runs.push_back({std::min(static_cast<int64_t>(centre), input - 1), 1});
  }
  taps.weights.assign(taps.runs.size(), 1 << kPrecision);
  return taps;
}

Taps filter_taps(int64_t input, ResizedAxis axis, double (*kernel)(double), double support) {
  const double step = static_cast<double>(input) / static_cast<double>(axis.length);
  const double spread = std::max(step, 1.0);  // Widening the kernel is what antialiases.
  const double radius = support * spread;
  Taps taps;
  std::vector<double> exact;
  for (int64_t i = axis.first; i < axis.first + axis.count; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const auto first = static_cast<int64_t>(std::max(std::floor(centre - radius + 0.5), 0.0));
    const auto last = std::min(static_cast<int64_t>(std::floor(centre + radius + 0.5)), input);
    exact.clear();
    double total = 0;
    for (int64_t j = first; j < last; ++j) {
      total += exact.emplace_back(kernel((static_cast<double>(j) - centre + 0.5) * (1 / spread)));
    }
    taps.runs.push_back({first, last - first});
    for (const double weight : exact) {
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kPrecision))));
    }
  }
  return taps;
}

Taps make_taps(int64_t input, ResizedAxis axis, ResizeFilter filter) {
  switch (filter) {
    case ResizeFilter::Bilinear: return filter_taps(input, axis, triangle, 1);
    case ResizeFilter::Bicubic: return filter_taps(input, axis, cubic, 2);
    case ResizeFilter::Lanczos: return filter_taps(input, axis, lanczos, 3);
    case ResizeFilter::Nearest: break;
  }
  return nearest_taps(input, axis);
}

/// Resizes each of the rows [begin, end).
Tensor resize_across(const Tensor& image, const Taps& taps, int64_t begin, int64_t end) {
  Tensor result(DataType::UInt8, {end - begin, taps.size(), 3});
  uint8_t* out = result.values<uint8_t>().data();
  for (int64_t y = begin; y < end; ++y) {
    const uint8_t* row = image.values<uint8_t>().data() + y * image.shape()[1] * 3;
    const int32_t* weight = taps.weights.data();
    for (const auto [first, count] : taps.runs) {
      int32_t red = kHalf;
      int32_t green = kHalf;
      int32_t blue = kHalf;
      const uint8_t* pixel = row + first * 3;
      for (const int32_t* last = weight + count; weight != last; ++weight, pixel += 3) {
        red += pixel[0] * *weight;
        green += pixel[1] * *weight;
        blue += pixel[2] * *weight;
      }
      *out++ = to_byte(red);
      *out++ = to_byte(green);
      *out++ = to_byte(blue);
    }
  }
  return result;
}

/// Resizes each column of an image whose first row is row `top` of the taps' input.
Tensor resize_down(const Tensor& image, const Taps& taps, int64_t top) {
  const int64_t row_bytes = image.shape()[1] * 3;
  Tensor result(DataType::UInt8, {taps.size(), image.shape()[1], 3});
  uint8_t* out = result.values<uint8_t>().data();
  const int32_t* weights = taps.weights.data();
  std::vector<int32_t> sums;
  for (const auto [first, count] : taps.runs) {
    sums.assign(row_bytes, kHalf);
    for (int64_t y = first - top; y < first - top + count; ++y) {
      const uint8_t* row = image.values<uint8_t>().data() + y * row_bytes;
      const int32_t weight = *weights++;
      std::transform(sums.begin(), sums.end(), row, sums.begin(),
                     [weight](int32_t sum, uint8_t value) { return sum + value * weight; });
    }
    out = std::transform(sums.begin(), sums.end(), out, to_byte);
  }
  return result;
}

}  // namespace

Tensor resize_window(const Tensor& image, ResizedAxis rows, ResizedAxis columns,
                     ResizeFilter filter) {
  const int64_t height = image.shape()[0];
  const int64_t width = image.shape()[1];
  const Taps down = make_taps(height, rows, filter);
  const Taps across = make_taps(width, columns, filter);
  // The first pass rounds to bytes, so the order shows in the result. It is Pillow's.
  if (height > 100 * width && rows.length < height) {
    return resize_across(resize_down(image, down, 0), across, 0, rows.count);
  }
  const Tensor narrowed = resize_across(image, across, down.input_begin(), down.input_end());
  return resize_down(narrowed, down, down.input_begin());
}

}  // namespace octet::vision
