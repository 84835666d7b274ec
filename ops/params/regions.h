#pragma once

// The regions of RoiAlign and MaxRoiPool.

#include <array>

#include "runtime/graph/graph.h"

namespace octet {

/// The image that a region lies in. Throws if there is no such image.
int64_t checked_image(double index, int64_t batch);

struct RoiAlignment {
  bool average = true;  ///< Or else the maximum.
  bool half_pixel = true;
  float scale = 1;
  int64_t sampling_ratio = 0;
};

RoiAlignment roi_alignment(const Node& node);

/// Where the samples of a region's bins fall along one axis.
class BinSamples {
 public:
  /// Two neighbours and their weights, which are zero off the map.
  struct Taps {
    std::array<int64_t, 2> index{};
    std::array<float, 2> weight{};
  };

  /// Throws if the region asks for too many samples.
  BinSamples(const RoiAlignment& how, double from, double to, int64_t bins, int64_t extent);

  /// In each bin.
  int64_t count() const { return count_; }
  Taps taps(int64_t bin, int64_t sample) const;

 private:
  int64_t extent_;
  int64_t count_ = 0;
  float start_ = 0;
  float bin_ = 0;
};

}  // namespace octet
