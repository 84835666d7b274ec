#pragma once

#include <octet/quantize.h>

#include "quant/calibrate/statistics.h"

namespace octet {

struct StatisticsAccess {
  static quant::StatisticsTable snapshot(const CalibrationStatistics& statistics);
};

}  // namespace octet
