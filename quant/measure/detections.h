#pragma once

// Decoding the boxes of two detectors, and matching them whatever their order and number.

#include <map>

#include "quant/measure/tally.h"

namespace octet::quant {

struct MatchedDetections {
  /// Without the power. Its `confidence` has the squared scores as the signal, and as the noise
  /// their changes and those of the boxes, weighted by them.
  Tally tally;
  /// By output, for those whose rows had to be matched before they could be compared.
  std::map<size_t, SignalAndNoise> power;
  std::vector<Box> reference;
  std::vector<Box> quantized;
};

/// Unless the model has done so itself, keeps the boxes that score 0.5 or more and suppresses those
/// that overlap a better one. Two boxes match if they have one label and an IoU of 0.5 or more.
MatchedDetections tally_detections(std::span<const DetectionHead> heads, InputSize image,
                                   std::span<const Tensor> expected,
                                   std::span<const Tensor> actual);

}  // namespace octet::quant
