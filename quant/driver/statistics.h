#pragma once

#include <octet/quantize.h>

#include "quant/calibrate/statistics.h"

namespace octet {

struct StatisticsAccess {
  static quant::StatisticsTable snapshot(const CalibrationStatistics& statistics);
};

/// `FileGuard::note_input` for the samples that are named after their files.
void note_samples(const Samples& samples);

}  // namespace octet
