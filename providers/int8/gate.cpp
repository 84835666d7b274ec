#include "providers/int8/gate.h"

#include <algorithm>
#include <cmath>

#include "ops/patterns/match_activation.h"

namespace octet::int8 {
namespace {

/// Bounds on the error before the last rounding, in steps of the output: for any channel, and on
/// average. The usual error is a quarter of its bound.
constexpr double kLargestError = 0.9;
constexpr double kLargestMeanError = 0.25;

constexpr double kOne = 32768;
/// The last piece is constant.
constexpr int kSlopedPieces = kGatePieces - 1;

/// A function x (1 + t(x)) / 2, where t is odd and rises to 1.
struct Tabulated {
  GatePieces pieces = {};
  double reach;         ///< From here on, t is taken to be 1.
  double error = 0;     ///< The most that the pieces add to the function.
  double slope = 0;     ///< The function's steepest.
  double leverage = 0;  ///< The most that it moves, for a relative error in the argument of t.

  Tabulated(double (*t)(double), double end) : reach(end) {
    const double width = reach / kSlopedPieces;
    const auto code = [](double value) { return std::min(std::round(value * kOne), kOne - 1); };
    for (int i = 0; i < kSlopedPieces; ++i) {
      const double first = t(i * width), last = t((i + 1) * width);
      const double lift = (t((i + 0.5) * width) - (first + last) / 2) / 2;
      pieces.starts[i] = static_cast<int16_t>(code(first + lift));
      const double x = (i + 1) * width, steepness = (last - first) / width;
      slope = std::max(slope, (1 + last + x * steepness) / 2);
      leverage = std::max(leverage, x * x * steepness / 2);
      pieces.rises[i] = static_cast<int16_t>(code(last + lift) - pieces.starts[i]);
    }
    pieces.starts[kSlopedPieces] = INT16_MAX;
    constexpr int kProbes = 8;
    for (int i = 0; i < kGatePieces; ++i) {
      for (int probe = 0; probe <= kProbes; ++probe) {
        const double part = static_cast<double>(probe) / kProbes, x = (i + part) * width;
        // The kernel's product is rounded down.
        const double given = (pieces.starts[i] + std::floor(pieces.rises[i] * part)) / kOne;
        error = std::max(error, x / 2 * std::abs(given - t(x)));
      }
    }
  }
};

/// The activation `height * f(slope * x) / slope`.
struct Form {
  const Tabulated& f;
  double slope = 1;
  double height = 1;
};

std::optional<Form> form_of(const Activation& a) {
  // Each reach leaves about as much error beyond it as within a piece.
  static const Tabulated kSilu([](double x) { return std::tanh(x / 2); }, 9.3);
  static const Tabulated kGelu([](double x) { return std::erf(x / std::sqrt(2.0)); }, 3.9);
  static const Tabulated kTanhGelu(
      [](double x) { return std::tanh(0.7978845608 * (x + 0.044715 * x * x * x)); }, 3.9);
  static const Tabulated kHardSwish([](double x) { return std::min(x, 1.0); }, 1);
  if (is_gelu(a)) return Form{a.curve == Curve::Erf ? kGelu : kTanhGelu};
  if (!a.gated || a.offset != 0 || !(a.slope > 0)) return std::nullopt;
  if (a.curve == Curve::Sigmoid && a.shift == 0) return Form{kSilu, a.slope, a.scale};
  if (a.curve == Curve::Clamp && a.bounds.low == 0 && a.shift > 0 && a.bounds.high == 2 * a.shift)
    return Form{kHardSwish, double{a.slope} / a.shift, double{a.scale} * a.bounds.high};
  return std::nullopt;
}

struct ChannelPlan {
  double shift, scale, position, limit, multiplier;
  double bias;   ///< To add to the sums.
  double error;  ///< As for `kLargestError`; infinite if the numbers do not fit.
};

/// For `steps * f(sum * unit + offset)`.
ChannelPlan plan_channel(const Tabulated& f, double unit, double offset, double steps) {
  // The words must hold the whole table, and twice the largest output.
  const double finest = std::max(1.05 * f.reach, 2 * 257 / steps) / INT16_MAX;
  ChannelPlan plan = {};
  plan.shift = std::max(std::ceil(std::log2(finest / std::abs(unit))), 0.0);
  const double shifted_unit = std::abs(unit) * std::exp2(plan.shift);
  plan.bias = std::round(offset / unit) + std::floor(std::exp2(plan.shift - 1));

  plan.error = INFINITY;
  if (!(steps > 0 && plan.shift < 31)) return plan;

  // The scale is free. It makes the smaller of the multiplier and the position a whole number, and
  // of a few such scales one comes close to doing that for the other.
  constexpr int kTries = 8;
  constexpr double kNegligible = 1.0 / 64;
  const double to_multiplier = steps * kOne / 2;
  const double to_position = kSlopedPieces / f.reach * 2 * kOne;
  const double to_smaller = std::min(to_multiplier, to_position);
  const double least = std::floor(shifted_unit * to_smaller) + 1;
  ChannelPlan best = plan;
  for (int i = 0; i < kTries; ++i) {
    plan.multiplier = std::round((least + i) / to_smaller * to_multiplier);
    const double word_unit = plan.multiplier / to_multiplier;
    const double scale = shifted_unit / word_unit * kOne;
    plan.scale = std::copysign(std::round(scale), unit);
    plan.position = std::round(word_unit * to_position);
    plan.limit = std::ceil(kSlopedPieces * 2 * kOne / plan.position);
    const double stretch = std::abs(plan.position / (word_unit * to_position) - 1);
    const double roundings = (std::abs(unit) + shifted_unit + word_unit) / 2;
    plan.error = steps * (f.error + stretch * f.leverage + roundings * f.slope + word_unit / 4) +
                 256 * std::abs(std::abs(plan.scale) / scale - 1);
    const bool fits = std::max({plan.multiplier, plan.position, plan.limit, scale + 1}) < kOne;
    if (fits && plan.error < best.error) best = plan;
    if (fits && stretch * f.leverage * steps < kNegligible) break;
  }
  return best;
}

}  // namespace

GateArgs Gate::from_channel(int64_t channel) const {
  return {pieces,           &shifts[channel],     &scales[channel], &positions[channel],
          &limits[channel], &multipliers[channel]};
}

std::optional<Gate> plan_gate(const Activation& activation, const ChannelAffine& affine,
                              std::span<const float> multipliers, std::span<const int64_t> reach,
                              std::vector<int32_t>& bias) {
  const std::optional<Form> form = form_of(activation);
  if (!form) return std::nullopt;
  Gate gate{&form->f.pieces};
  std::vector<int32_t> moved = bias;
  double errors = 0;
  for (size_t c = 0; c < reach.size(); ++c) {
    const ChannelPlan plan =
        plan_channel(form->f, affine.scales[c] * form->slope, affine.shifts[c] * form->slope,
                     multipliers[c] * form->height / form->slope);
    const double start = bias[c] + plan.bias;
    if (!(plan.error <= kLargestError &&
          std::abs(start) + static_cast<double>(reach[c]) <= INT32_MAX)) {
      return std::nullopt;
    }
    errors += plan.error;
    moved[c] = static_cast<int32_t>(start);
    gate.shifts.push_back(static_cast<int32_t>(plan.shift));
    gate.scales.push_back(static_cast<int32_t>(plan.scale));
    gate.positions.push_back(static_cast<int32_t>(plan.position));
    gate.limits.push_back(static_cast<int32_t>(plan.limit));
    gate.multipliers.push_back(static_cast<int32_t>(plan.multiplier));
  }
  if (errors > kLargestMeanError * static_cast<double>(reach.size())) return std::nullopt;
  for (auto* values : gate.arrays()) values->resize(reach.size() + kChannelPadding);
  bias = std::move(moved);
  return gate;
}

}  // namespace octet::int8
