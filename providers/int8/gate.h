#pragma once

// SiLU, GELU and hard-swish between a product's sums and a Q, as the integers of `GateArgs`.

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "ops/patterns/channel_affine.h"
#include "providers/int8/kernels/kernels.h"

namespace octet::int8 {

struct Gate {
  const GatePieces* pieces = nullptr;
  /// By channel, and padded by `kChannelPadding`.
  std::vector<int32_t> shifts = {}, scales = {}, positions = {}, limits = {}, multipliers = {};

  std::array<std::vector<int32_t>*, 5> arrays() {
    return {&shifts, &scales, &positions, &limits, &multipliers};
  }
  GateArgs from_channel(int64_t channel) const;
};

/// The gate for `activation((sum + bias) * scale + shift) * multiplier`, whose sums stay within
/// `reach` of 0. It moves the shifts and its own rounding into `bias`. Nothing, and no change, for
/// other activations and where 16 bits are too coarse for the output's steps.
std::optional<Gate> plan_gate(const Activation& activation, const ChannelAffine& affine,
                              std::span<const float> multipliers, std::span<const int64_t> reach,
                              std::vector<int32_t>& bias);

}  // namespace octet::int8
