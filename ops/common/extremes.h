#pragma once

#include <octet/tensor.h>

#include <span>

#include "ops/common/shapes.h"

namespace octet {

struct Extreme {
  bool largest = true;
  bool last_of_equals = false;
};

/// Where the extreme element of each line is, from `first_line` on. NaN counts as both extremes.
void find_extremes(const Tensor& x, const AxisSplit& split, int64_t first_line,
                   std::span<int64_t> found, Extreme which);

}  // namespace octet
