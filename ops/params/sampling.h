#pragma once

// Reading an image between its pixels, as GridSample and DeformConv do.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "ops/params/resize.h"

namespace octet {

struct Sampling {
  enum class Padding { Zeros, Border, Reflection };

  ResizeMode mode = ResizeMode::Linear;
  Padding padding = Padding::Zeros;
  bool align_corners = false;

  /// From -1 to 1 across the image. Single precision decides ties as PyTorch does.
  float in_pixels(float coordinate, int64_t extent) const {
    const float unit = coordinate + 1;
    const auto size = static_cast<float>(extent);
    return align_corners ? unit / 2 * (size - 1) : (unit * size - 1) / 2;
  }
};

/// Of a GridSample.
Sampling sampling_of(const Node& node);

/// The pixels around one point, and their weights. Those off the image are left out.
class Neighbours {
 public:
  struct Tap {
    int64_t offset;
    double weight;
  };
  static constexpr size_t kMaxTaps = 16;  // Cubic in two dimensions.

  explicit Neighbours(const Sampling& sampling) : sampling_(sampling) { taps_[0] = {0, 1}; }

  /// Places the point, in pixels, along the next axis; the outermost comes first.
  void add_axis(double position, int64_t extent) {
    // Far enough to be off any image, and near enough to be an integer.
    constexpr double kFar = 1e15;
    position = std::isnan(position) ? -kFar : std::clamp(position, -kFar, kFar);
    if (sampling_.mode != ResizeMode::Linear) return add_other_axis(position, extent);
    if (sampling_.padding != Sampling::Padding::Zeros) position = padded(position, extent);
    auto low = static_cast<int64_t>(position);
    low -= position < static_cast<double>(low) ? 1 : 0;
    const double fraction = position - static_cast<double>(low);
    const Tap along[] = {{low, 1 - fraction}, {low + 1, fraction}};
    if (low >= 0 && low + 1 < extent) return spread(along, extent);
    const size_t inside = low < 0 ? 1 : 0;
    const bool touches = along[inside].offset >= 0 && along[inside].offset < extent;
    spread({along + inside, touches ? size_t{1} : 0}, extent);
  }

  /// The same from -1 to 1 across the image.
  void add_grid_axis(float coordinate, int64_t extent) {
    add_axis(sampling_.in_pixels(coordinate, extent), extent);
  }

  std::span<const Tap> taps() const { return {taps_.data(), count_}; }

 private:
  void add_other_axis(double position, int64_t extent);
  double padded(double position, int64_t extent) const;

  /// Pairs each tap so far with each of the new axis's. Backwards, so that it works in place.
  void spread(std::span<const Tap> along, int64_t extent) {
    for (size_t t = along.size(); t-- > 0;) {
      for (size_t i = 0; i < count_; ++i) {
        taps_[t * count_ + i] = {taps_[i].offset * extent + along[t].offset,
                                 taps_[i].weight * along[t].weight};
      }
    }
    count_ *= along.size();
  }

  Sampling sampling_;
  std::array<Tap, kMaxTaps> taps_;
  size_t count_ = 1;
};

}  // namespace octet
