#include "providers/common/zones.h"

namespace octet {
namespace {

constexpr double kLargestShareInside = 0.85;
constexpr int64_t kLeastMeanPixels = 24;
constexpr int64_t kLeastChannels = 32;
/// Bounds the time that is spent on a shape before a run's memory is checked.
constexpr int64_t kLongestAxis = 1 << 12;

double share_inside(const WindowAxis& axis, const std::vector<Stretch>& stretches) {
  int64_t inside = 0;
  for (const Stretch& stretch : stretches) inside += stretch.outputs.size() * stretch.taps.size();
  return static_cast<double>(inside) / static_cast<double>(axis.output * axis.kernel);
}

std::vector<Stretch> cut(const Stretch& whole, int64_t longest) {
  std::vector<Stretch> parts;
  const auto [first, end] = whole.outputs;
  const int64_t count = divide_up(end - first, longest);
  for (int64_t i = 0; i < count; ++i) {
    const Range part = piece(end - first, count, i);
    parts.push_back({{first + part.begin, first + part.end}, whole.taps});
  }
  return parts;
}

}  // namespace

std::vector<Stretch> stretches_of(const WindowAxis& axis) {
  std::vector<Stretch> stretches;
  for (int64_t output = 0; output < axis.output; ++output) {
    const Range taps = axis.taps_inside(output);
    if (stretches.empty() || stretches.back().taps != taps)
      stretches.push_back({{output, output}, taps});
    ++stretches.back().outputs.end;
  }
  return stretches;
}

bool zones_pay(const PlaneWindow& window, int64_t input_channels, int64_t output_channels) {
  const auto& [y, x] = window;
  if (y.dilation == 1 || std::min(input_channels, output_channels) < kLeastChannels ||
      std::max(y.output, x.output) > kLongestAxis || window.output_pixels() == 0) {
    return false;
  }
  const std::vector<Stretch> rows = stretches_of(y), columns = stretches_of(x);
  return share_inside(y, rows) * share_inside(x, columns) <= kLargestShareInside &&
         window.output_pixels() >= kLeastMeanPixels * std::ssize(rows) * std::ssize(columns);
}

std::vector<Zone> zones_of(const PlaneWindow& window, int64_t most_pixels) {
  std::vector<Stretch> columns;
  for (const Stretch& whole : stretches_of(window.x)) {
    for (const Stretch& part : cut(whole, most_pixels)) columns.push_back(part);
  }
  std::vector<Zone> zones;
  for (const Stretch& rows : stretches_of(window.y)) {
    for (const Stretch& x : columns) {
      for (const Stretch& y : cut(rows, most_pixels / x.outputs.size())) zones.push_back({y, x});
    }
  }
  return zones;
}

}  // namespace octet
