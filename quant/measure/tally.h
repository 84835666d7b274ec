#pragma once

// How far one output is from the float model's, as sums that add up over samples.

#include "quant/measure/readings.h"

namespace octet::quant {

struct SignalAndNoise {
  double signal = 0;
  double noise = 0;

  /// Passes over elements that are not finite in `expected`. Where only `actual` is not finite, or
  /// the shapes differ, the whole signal counts as lost.
  void add(const Tensor& expected, const Tensor& actual);
  void add(const SignalAndNoise& other);
  /// Within 200 of zero.
  double decibels() const;
  /// Noise over signal.
  double ratio() const { return std::pow(10, -decibels() / 10); }
};

/// Each kind of output uses some of these.
struct Tally {
  SignalAndNoise power;
  double rows = 0;  ///< Of scores or vectors; decisions; or boxes that either model found.
  double agreeing = 0;
  double divergence = 0;
  double softened_divergence = 0;  ///< At twice the temperature, for a sole row of many classes.
  bool softened = false;
  double cosines = 0;
  double worst_cosine = 1;
  double overlap = 0;  ///< Positive decisions that both models made, or the IoUs of matched boxes.
  double extent = 0;   ///< Positive decisions or boxes of either model.
  double reference_found = 0;
  double quantized_found = 0;
  SignalAndNoise confidence =
      {};  ///< A detector's error without a threshold; see `tally_detections`.

  void add(const Tally& other);
  OutputFigures figures(const Reading& reading) const;
  /// Grows smoothly like the power of the noise, and is about 1 at the kind's quality floor.
  double loss(const Reading& reading) const;
};

/// For any kind but detections, of which it gives only the power.
Tally tally_output(const Reading& reading, const Tensor& expected, const Tensor& actual);

/// The class of each row.
std::vector<int64_t> top_classes(const Reading& reading, const Tensor& scores);

/// As `WorstSample::mask`, for the first item of a batch.
Tensor draw_mask(const Reading& reading, const Tensor& expected, const Tensor& actual);

}  // namespace octet::quant
