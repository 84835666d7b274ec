#include "providers/int8/borders.h"

#include <algorithm>

#include "providers/common/zones.h"

namespace octet::int8 {
namespace {

/// Short strips fill their tiles less well, which costs a few percent.
constexpr double kLargestShareKept = 0.92;
constexpr int64_t kLeastPixelBytes = 96;
constexpr int64_t kLongestSide = 32;

/// `rows` or `columns` has one output.
Strip make_strip(const Staging& staging, const Stretch& rows, const Stretch& columns) {
  const int64_t tap_bytes = staging.pixel_bytes();
  Strip strip{rows.outputs.begin * staging.x.output + columns.outputs.begin,
              rows.outputs.size() == 1 ? 1 : staging.x.output,
              {},
              {},
              (rows.taps.begin * staging.x.kernel + columns.taps.begin) * tap_bytes,
              (staging.x.kernel - columns.taps.size()) * tap_bytes};
  for (int64_t y = rows.outputs.begin; y < rows.outputs.end; ++y) {
    for (int64_t x = columns.outputs.begin; x < columns.outputs.end; ++x) {
      strip.origins.push_back(
          static_cast<int32_t>(y * staging.y.stride * staging.x.padded() + x * staging.x.stride));
    }
  }
  for (int64_t row = rows.taps.begin; row < rows.taps.end; ++row) {
    const int32_t begin = staging.tap_offset(row * staging.x.kernel + columns.taps.begin);
    strip.runs.push_back({begin, begin + static_cast<int32_t>(columns.taps.size() * tap_bytes)});
  }
  return strip;
}

}  // namespace

std::vector<Strip> strips_of(const Staging& staging) {
  const WindowAxis &y = staging.y, &x = staging.x;
  if (staging.pixel_bytes() < kLeastPixelBytes || std::max(y.output, x.output) > kLongestSide ||
      PlaneWindow{y, x}.misses_input()) {
    return {};
  }
  std::vector<Strip> strips;
  const std::vector<Stretch> columns = stretches_of(x);
  for (const Stretch& rows : stretches_of(y)) {
    // The corners go with their rows, since a pixel alone would wait for the weights.
    if (rows.outputs.size() == 1) {
      strips.push_back(make_strip(staging, rows, {{0, x.output}, {0, x.kernel}}));
      continue;
    }
    for (const Stretch& part : columns) {
      if (part.outputs.size() == 1) {
        strips.push_back(make_strip(staging, rows, part));
        continue;
      }
      for (int64_t row = rows.outputs.begin; row < rows.outputs.end; ++row)
        strips.push_back(make_strip(staging, {{row, row + 1}, rows.taps}, part));
    }
  }
  int64_t kept = 0;
  for (const Strip& strip : strips) {
    // Four pixels are the fewest that keep the multipliers busy.
    kept += std::max<int64_t>(std::ssize(strip.origins), 4) * std::ssize(strip.runs) *
            (strip.runs[0].end - strip.runs[0].begin);
  }
  const int64_t all = y.output * x.output * y.kernel * x.kernel * staging.pixel_bytes();
  if (static_cast<double>(kept) > kLargestShareKept * static_cast<double>(all)) return {};
  return strips;
}

}  // namespace octet::int8
