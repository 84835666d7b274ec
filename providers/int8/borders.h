#pragma once

// On a small map, a good share of a filter's taps fall in the padding. Where that holds zeros, each
// side of the map can leave them out.

#include <vector>

#include "providers/int8/staging.h"

namespace octet::int8 {

/// Evenly spaced output pixels that use the same taps.
struct Strip {
  int64_t pixel;
  int64_t pixel_step;
  std::vector<int32_t> origins;  ///< In the staged input.
  std::vector<DepthRun> runs;
  /// Bytes of the depth that are left out: before the first run, and between runs.
  int64_t skipped;
  int64_t gap;
};

/// Strips that cover one image, or none if they would not save enough. A pixel must be whole
/// steps of the depth, and a filter's columns adjacent.
std::vector<Strip> strips_of(const Staging& staging);

}  // namespace octet::int8
