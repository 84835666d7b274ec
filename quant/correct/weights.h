#pragma once

// Rounding weights to symmetric integers.

#include <vector>

#include "quant/calibrate/moments.h"
#include "quant/common/layer.h"

namespace octet::quant {

struct WeightFormat {
  int bits = 8;
  bool per_channel = true;

  float largest_code() const { return static_cast<float>((1 << (bits - 1)) - 1); }
};

struct RoundedWeights {
  Tensor codes;               ///< int8, in the shape of the weights.
  std::vector<float> scales;  ///< One for each channel, or one for all.
  /// Added to the bias to cancel the mean effect of the rounding. May be empty.
  std::vector<float> bias_shift = {};

  float scale(size_t channel) const { return scales[scales.size() == 1 ? 0 : channel]; }
};

/// Throws if a weight is NaN or infinite.
void require_finite(const Tensor& weights);

/// Rounds each weight to the nearest code. No channel's scale is below its entry in `least_scales`,
/// if there is one. Throws if a weight is not finite.
RoundedWeights round_to_nearest(const Tensor& weights, int axis, const WeightFormat& format,
                                std::span<const float> least_scales = {});

/// Rounds a channel's weights one at a time, each time moving those not yet rounded so as to cancel
/// the error on inputs like the measured ones.
RoundedWeights round_with_feedback(const Layer& layer, const InputMoments& moments,
                                   const WeightFormat& format, ThreadPool& pool);

}  // namespace octet::quant
