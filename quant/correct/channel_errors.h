#pragma once

// What rounding and clipping would cost each channel of a tensor, on samples to come as well as on
// those seen.

#include <array>
#include <vector>

#include "quant/calibrate/statistics.h"

namespace octet::quant {

/// Limits and gains are whole numbers of these steps to the doubling.
constexpr int kStepsPerOctave = 6;

/// The sizes at which a range may end, falling by one step at a time.
struct LimitGrid {
  static constexpr int kSize = 16 * kStepsPerOctave;

  float top = 0;

  double limit(int index) const;
};

/// Every figure is a mean over the channel's elements, with the top of the grid as the unit.
struct ChannelError {
  double power = 0;
  double rounded = 0;  ///< The share that is not zero.
  /// The squared error of clipping at each limit of the grid: above zero, and below.
  std::array<std::array<float, LimitGrid::kSize>, 2> clipped = {};
};

/// A histogram for each channel on a log scale, and the extremes of its most extreme samples.
/// It does not depend on the order of the samples.
class ChannelHistograms {
 public:
  /// With one channel, the whole tensor is that channel.
  ChannelHistograms(int axis, size_t channels, LimitGrid grid);

  /// One sample. Passes over a tensor of another type or number of channels.
  void add(const Tensor& tensor);

  /// No element can exceed `ceiling`.
  std::vector<ChannelError> errors(float ceiling) const;

 private:
  static constexpr int kBinsPerOctave = 8;
  /// For one sign, from the top of the grid down. The last takes all that are smaller still.
  static constexpr int kBins = 14 * kBinsPerOctave;
  /// The largest sizes that samples have reached, largest first.
  using Peaks = std::array<float, 5>;

  struct Channel {
    std::array<uint64_t, 2 * kBins + 4> counts = {};  ///< Above zero, below zero, and the rest.
    std::array<Peaks, 2> peaks = {};
  };

  void count(std::span<const float> values, Channel& channel) const;
  double bin_size(int bin) const;
  std::vector<double> tail_lengths(int side) const;

  int axis_;
  LimitGrid grid_;
  std::vector<Channel> channels_;
};

}  // namespace octet::quant
