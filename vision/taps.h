#pragma once

#include <octet/vision.h>

#include <vector>

#include "vision/geometry.h"
#include "vision/row_kernels.h"

namespace octet::vision {

/// For each kept position along one axis, the input positions that it sums and their weights.
/// No run starts or ends with a weight of zero.
struct Taps {
  std::vector<Run> runs;
  int64_t stride = 0;            ///< The longest run, rounded up to an even count.
  std::vector<int32_t> weights;  ///< `stride` for each run, ending in zeros.
};

Taps taps_across(const AxisGeometry& axis, ResizeFilter filter);

/// With OpenCV's filter, a run may pass an edge by one position, which stands for the edge.
Taps taps_down(const AxisGeometry& axis, ResizeFilter filter);

}  // namespace octet::vision
