#pragma once

// A widely dilated filter has most of its taps in the padding. Its output is cut into zones, in
// each of which the same taps meet the image, and only those are multiplied.

#include <vector>

#include "providers/common/plane_window.h"

namespace octet {

/// Neighbouring outputs along one axis, and their taps that meet the image. There may be none.
struct Stretch {
  Range outputs;
  Range taps;
};

std::vector<Stretch> stretches_of(const WindowAxis& axis);

struct Zone {
  Stretch y;
  Stretch x;

  int64_t pixels() const { return y.outputs.size() * x.outputs.size(); }
  int64_t taps() const { return y.taps.size() * x.taps.size(); }
  /// The first of one of its rows, counted over the batch.
  int64_t output_pixel(const PlaneWindow& window, int64_t image, int64_t row) const {
    return (image * window.y.output + y.outputs.begin + row) * window.x.output + x.outputs.begin;
  }
};

/// Whether zones save enough work, and are large enough to repay reading the weights for each.
bool zones_pay(const PlaneWindow& window, int64_t input_channels, int64_t output_channels);

/// The zones of one image, cut so that none has more than `most_pixels`.
std::vector<Zone> zones_of(const PlaneWindow& window, int64_t most_pixels);

/// Into how many slices of panels to cut each zone. Zones differ in cost, so a thread needs
/// several.
inline int64_t slices_per_zone(int64_t zones, int64_t panels, int64_t threads) {
  return std::clamp<int64_t>(divide_up(12 * (threads - 1), zones), 1, panels);
}

}  // namespace octet
