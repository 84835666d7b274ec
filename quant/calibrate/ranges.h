#pragma once

// From a tensor's statistics to the range that its quantizer covers, and on to a scale.

#include <octet/quantize.h>

#include <cstdint>

#include "quant/calibrate/statistics.h"
#include "quant/common/profile.h"

namespace octet::quant {

struct RangeMethod {
  CalibrationMethod kind = CalibrationMethod::MinMax;  ///< Never `Auto`.
  /// Percentile: the share of the elements, in percent, that each end keeps.
  double percentile = 99.999;
  /// Mse: what clipping costs against rounding. Clipping errs in one direction, and on the very
  /// elements that a network responds to, so more than 1 is often right.
  double clipping_weight = 1;
};

/// Always includes zero. Without a histogram, every method gives the extremes.
Range choose_range(const TensorStatistics& statistics, const RangeMethod& method,
                   const Profile& profile);

/// x = (code - zero_point) * scale.
struct Encoding {
  float scale = 1;
  int32_t zero_point = 0;
};

/// The scale is finite and positive whatever the range.
Encoding encode_range(Range range, const Profile& profile);

/// The least and greatest codes of an 8-bit or 16-bit type.
Range code_range(DataType type);

}  // namespace octet::quant
