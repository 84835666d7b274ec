#include "quant/correct/channel_errors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "quant/common/layer.h"

namespace octet::quant {
namespace {

/// A float's bits grow with its logarithm; the top three of the fraction give eight bins an octave.
constexpr int kBinShift = 20;

/// A new sample beats all the earlier ones about once in as many again. The histogram cannot show
/// that, so this many elements are added to it, past the peak by an exponential amount.
constexpr double kUnseenElements = 2;

double unseen_error(double peak, double tail, double limit) {
  if (limit <= peak) return (peak - limit + tail) * (peak - limit + tail) + tail * tail;
  return tail > 0 ? 2 * tail * tail * std::exp((peak - limit) / tail) : 0;
}

}  // namespace

double LimitGrid::limit(int index) const {
  return top * std::exp2(-index / double{kStepsPerOctave});
}

ChannelHistograms::ChannelHistograms(int axis, size_t channels, LimitGrid grid)
    : axis_(axis), grid_(grid), channels_(channels) {}

double ChannelHistograms::bin_size(int bin) const {
  const int32_t below_top = (2 * bin + 1) << (kBinShift - 1);
  return std::bit_cast<float>(std::max(0, std::bit_cast<int32_t>(grid_.top) - below_top));
}

void ChannelHistograms::count(std::span<const float> values, Channel& channel) const {
  using Ints = int32_t __attribute__((vector_size(16)));
  constexpr int32_t kInfinity = 0x7F800000;
  // Without branches, as signs and zeros are unpredictable. Each lane has its own count of zeros,
  // so that those increments do not wait for one another.
  const auto slots_of = [top = std::bit_cast<int32_t>(grid_.top)](Ints bits) {
    const Ints size = bits & INT32_MAX;
    Ints bin = (top - size) >> kBinShift;
    bin &= bin > 0;
    bin = (bin < kBins ? bin : kBins - 1) + ((bits < 0) & kBins);
    return ((size == 0) | (size >= kInfinity)) ? Ints{0, 1, 2, 3} + 2 * kBins : bin;
  };
  size_t done = 0;
  for (; done + 4 <= values.size(); done += 4) {
    Ints bits;
    std::memcpy(&bits, &values[done], sizeof bits);
    const Ints slots = slots_of(bits);
    for (int lane = 0; lane < 4; ++lane) ++channel.counts[slots[lane]];
  }
  for (const float value : values.subspan(done)) {
    ++channel.counts[slots_of(Ints{std::bit_cast<int32_t>(value)})[0]];
  }
}

void ChannelHistograms::add(const Tensor& tensor) {
  if (tensor.type() != DataType::Float32) return;
  const bool whole = channels_.size() == 1;
  const AxisSplit split =
      whole ? AxisSplit({1, tensor.shape().elements()}, 0) : split_channels(tensor.shape(), axis_);
  if (split.length != std::ssize(channels_)) return;

  const float* next = tensor.values<float>().data();
  std::vector<Range> ranges(channels_.size());
  uint64_t not_finite = 0;
  for (int64_t o = 0; o < split.outer; ++o) {
    for (size_t c = 0; c < ranges.size(); ++c, next += split.inner) {
      const std::span<const float> run(next, next + split.inner);
      count(run, channels_[c]);
      if (run.size() != 1) {
        ranges[c].include(finite_range(run, not_finite));
      } else if (std::isfinite(run[0])) {
        ranges[c] = {std::min(ranges[c].low, run[0]), std::max(ranges[c].high, run[0])};
      }
    }
  }
  for (size_t c = 0; c < ranges.size(); ++c) {
    for (const int side : {0, 1}) {
      float size = side == 0 ? ranges[c].high : -ranges[c].low;
      for (float& peak : channels_[c].peaks[side]) {
        if (size > peak) std::swap(size, peak);
      }
    }
  }
}

/// For each channel, the mean amount by which a new record will pass its peak.
std::vector<double> ChannelHistograms::tail_lengths(int side) const {
  // In an exponential tail, that is the mean excess of the largest few over the next.
  std::vector<double> shares;
  double share_sum = 0, peak_sum = 0, live = 0;
  for (const Channel& channel : channels_) {
    const Peaks& peaks = channel.peaks[side];
    const double mean = std::accumulate(peaks.begin(), peaks.end() - 1, 0.0) / (peaks.size() - 1);
    share_sum += shares.emplace_back(peaks[0] > 0 ? (mean - peaks.back()) / peaks[0] : 0);
    peak_sum += peaks[0];
    live += peaks[0] > 0;
  }
  std::vector<double> lengths(channels_.size());
  for (size_t c = 0; live > 0 && c < lengths.size(); ++c) {
    // So few peaks give a rough figure, which the other channels steady.
    const auto& peaks = channels_[c].peaks;
    lengths[c] = peaks[side][0] * (shares[c] + share_sum / live) / 2;
    // A channel that hardly ever responded may yet do so as strongly as any other.
    const bool quiet = peaks[0].back() == 0 && peaks[1].back() == 0;
    if (quiet) lengths[c] = std::max(lengths[c], peak_sum / live / 4);
  }
  return lengths;
}

std::vector<ChannelError> ChannelHistograms::errors(float ceiling) const {
  std::array<double, LimitGrid::kSize> limits;
  for (int k = 0; k < LimitGrid::kSize; ++k) limits[k] = grid_.limit(k);
  std::vector<ChannelError> errors(channels_.size());
  for (const int side : {0, 1}) {
    const std::vector<double> tails = tail_lengths(side);
    for (size_t c = 0; c < errors.size(); ++c) {
      const auto& counts = channels_[c].counts;
      const double total = std::max(1.0, std::accumulate(counts.begin(), counts.end(), 0.0));
      const double peak = channels_[c].peaks[side][0];
      const double tail = std::clamp(ceiling - peak, 0.0, tails[c]);
      const auto size_at = [&](int bin) { return std::min(bin_size(bin), peak); };
      double beyond = 0, sum = 0, squares = 0;  // Of the elements beyond the limit.
      int bin = 0;
      const auto take_bins_beyond = [&](double limit) {
        for (; bin < kBins && size_at(bin) > limit; ++bin) {
          const auto elements = static_cast<double>(counts[side * kBins + bin]);
          beyond += elements;
          sum += elements * size_at(bin);
          squares += elements * size_at(bin) * size_at(bin);
        }
      };
      for (int k = 0; k < LimitGrid::kSize; ++k) {
        const double limit = limits[k];
        if (limit >= ceiling) continue;
        take_bins_beyond(limit);
        const double seen = std::max(0.0, squares - 2 * limit * sum + limit * limit * beyond);
        const double error = seen + kUnseenElements * unseen_error(peak, tail, limit);
        errors[c].clipped[side][k] = static_cast<float>(error / total / grid_.top / grid_.top);
      }
      take_bins_beyond(0);
      errors[c].rounded += beyond / total;
      errors[c].power += squares / total / grid_.top / grid_.top;
    }
  }
  return errors;
}

}  // namespace octet::quant
