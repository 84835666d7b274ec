#pragma once

#include "quant/measure/tally.h"

namespace octet::quant {

/// Compares two takes of one utterance by the amplitudes in their frequency bands, after warping
/// time to fit. A voice rounds its durations and draws noise for them, so the least change shifts
/// every later sample, though nobody hears it.
SignalAndNoise compare_speech(const Tensor& expected, const Tensor& actual);

}  // namespace octet::quant
