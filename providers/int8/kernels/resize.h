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

template <typename V>
void resize_nearest(const ResizeArgs& args) {
  for_each_resized<V>(args,
                      [](const ResizeTaps& /*taps*/, const auto& load) { return load(0, 0); });
}

template <typename V>
void resize_linear(const ResizeArgs& args) {
  using F = typename V::F;
  const Rounder<V> rounder(args.rounding);
  const ResizeTaps down = args.y;
  const auto zero = static_cast<float>(args.input_zero_point);
  const float multiplier = args.multiplier;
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
