#pragma once

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// Stores `compute(taps, load)` for each vector of channels of each output pixel, where
/// `load(i, j)` reads that vector at tap `i` down and tap `j` across.
template <typename V, typename Compute>
OCTET_INLINE void for_each_resized(const ResizeArgs& shared, const Compute& compute) {
  using B = typename V::B;
  const ResizeArgs args = shared;
  const int64_t stride = args.input.stride;
  const uint8_t* rows[2] = {args.input.data + args.y.indices[0] * args.input_width * stride,
                            args.input.data + args.y.indices[1] * args.input_width * stride};
  for (int64_t x = 0; x < args.output_width; ++x) {
    const ResizeTaps taps = args.xs[x];
    for (int64_t channel = 0; channel < args.channels; channel += kBytes<V>) {
      const int64_t left = args.channels - channel;
      const auto load = [&](int i, int j) __attribute__((always_inline)) {
        return Ops<V>::template load_up_to<B>(rows[i] + taps.indices[j] * stride + channel, left);
      };
      Ops<V>::store_up_to(args.output.data + x * args.output.stride + channel, compute(taps, load),
                          left);
    }
  }
}

/// The same for pixels too narrow to repay a vector, a byte at a time.
template <typename V, int kChannels = 1, typename Compute>
OCTET_INLINE bool resized_narrow(const ResizeArgs& shared, const Compute& compute) {
  if constexpr (kChannels > 4) {
    return false;
  } else {
    if (shared.channels != kChannels) return resized_narrow<V, kChannels + 1>(shared, compute);
    const ResizeArgs args = shared;
    const int64_t stride = args.input.stride;
    const uint8_t* rows[2] = {args.input.data + args.y.indices[0] * args.input_width * stride,
                              args.input.data + args.y.indices[1] * args.input_width * stride};
    for (int64_t x = 0; x < args.output_width; ++x) {
      const ResizeTaps taps = args.xs[x];
      OCTET_EACH (channel, kChannels) {
        args.output.data[x * args.output.stride + channel] = compute(
            taps, [&](int i, int j) { return rows[i][taps.indices[j] * stride + channel]; });
      }
    }
    return true;
  }
}

template <typename V>
void resize_nearest(const ResizeArgs& args) {
  const auto first = [](const ResizeTaps& /*taps*/, const auto& load) { return load(0, 0); };
  if (!resized_narrow<V>(args, first)) for_each_resized<V>(args, first);
}

template <typename V>
void resize_linear(const ResizeArgs& args) {
  using F = typename V::F;
  const Rounder<V> rounder(args.rounding);
  const ResizeTaps down = args.y;
  const auto zero = static_cast<float>(args.input_zero_point);
  const float multiplier = args.multiplier;
  const Rounding rounding = args.rounding;
  const auto mix_one = [&](const ResizeTaps& across, const auto& load) OCTET_INLINE_LAMBDA {
    constexpr float kShift = 0x1.8p23F;  // Adding it leaves the rounded value in the low bits.
    const auto term = [&](int i, int j) {
      return static_cast<float>(load(i, j)) * (down.weights[i] * across.weights[j]);
    };
    const float shifted =
        (term(0, 0) + term(0, 1) + term(1, 0) + term(1, 1) - zero) * multiplier + kShift;
    const int32_t value =
        Ops<V>::template load<int32_t>(&shifted) - 0x4b400000 + rounding.zero_point;
    return static_cast<uint8_t>(Ops<V>::template min<int32_t>(
        Ops<V>::template max<int32_t>(value, rounding.low), rounding.high));
  };
  if (resized_narrow<V>(args, mix_one)) return;
  for_each_resized<V>(args, [&](const ResizeTaps& across, const auto& load) {
    F sums[4] = {};
    OCTET_UNROLL
    for (int tap = 0; tap < 4; ++tap) {
      F values[4];
      Ops<V>::unpack_floats(load(tap / 2, tap % 2), values);
      const float weight = down.weights[tap / 2] * across.weights[tap % 2];
      OCTET_UNROLL
      for (int v = 0; v < 4; ++v) sums[v] += values[v] * weight;
    }
    OCTET_UNROLL
    for (int v = 0; v < 4; ++v) sums[v] = (sums[v] - zero) * multiplier;
    return rounder(sums);
  });
}

}  // namespace octet::int8
