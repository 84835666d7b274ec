#pragma once

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// Calls `pool(corner, span, part, at, channels)` for each vector of channels of each output pixel,
/// whose first element is the output's `at`-th.
template <typename V, typename Pool>
OCTET_INLINE void for_each_window(const PoolArgs& args, const Pool& pool) {
  const auto whole = V::part(0, kBytes<V>);
  const auto tail = V::part(0, args.channels % kBytes<V>);
  for (int64_t x = 0; x < args.output_width; ++x) {
    const PoolSpan span = args.xs[x];
    const uint8_t* corner =
        args.input.data + (args.y.first * args.input_width + span.first) * args.input.stride;
    const int64_t at = x * args.output.stride;
    int64_t channel = 0;
    for (; channel + kBytes<V> <= args.channels; channel += kBytes<V>) {
      pool(corner + channel, span, whole, at + channel, kBytes<V>);
    }
    if (channel < args.channels) {
      pool(corner + channel, span, tail, at + channel, args.channels - channel);
    }
  }
}

template <typename V>
void max_pool(const PoolArgs& shared) {
  using B = typename V::B;
  const PoolArgs args = shared;
  const int64_t across = args.step_x * args.input.stride;
  const int64_t down = args.step_y * args.input_width * args.input.stride;
  auto* output = static_cast<uint8_t*>(args.output.data);
  const bool small = args.y.count >= 1 && args.y.count <= 3;
  for_each_window<V>(
      args, [&](const uint8_t* corner, PoolSpan span, auto part, int64_t out,
                int64_t /*channels*/) __attribute__((always_inline)) {
        B highest{};
        if (small && span.count >= 1 && span.count <= 3) {
          // The first, middle and last positions cover a window of up to 3 without a loop.
          OCTET_UNROLL
          for (int i = 0; i < 9; ++i) {
            const int64_t at =
                (args.y.count - 1) * (i / 3) / 2 * down + (span.count - 1) * (i % 3) / 2 * across;
            highest = Ops<V>::max(highest, V::load_part(B{}, corner + at, part));
          }
          return V::store_part(output + out, highest, part);
        }
        for (int64_t y = 0; y < args.y.count; ++y) {
          for (int64_t x = 0; x < span.count; ++x) {
            highest = Ops<V>::max(highest, V::load_part(B{}, corner + y * down + x * across, part));
          }
        }
        V::store_part(output + out, highest, part);
      });
}

template <typename V, bool kFloats>
void average_pool(const PoolArgs& shared) {
  using B = typename V::B;
  using W = typename V::W;
  using I = typename V::I;
  constexpr int64_t kSumsPerWord = 128;
  const PoolArgs args = shared;
  const int64_t across = args.step_x * args.input.stride;
  const int64_t down = args.step_y * args.input_width * args.input.stride;
  const Rounder<V> rounder(args.rounding);
  for_each_window<V>(
      args, [&](const uint8_t* corner, PoolSpan span, auto part, int64_t out,
                int64_t channels) __attribute__((always_inline)) {
        const I start = I{} - args.y.count * span.count * args.input_zero_point;
        I sums[4] = {start, start, start, start};
        W low{}, high{};
        int64_t pending = 0;
        const auto flush = [&]() __attribute__((always_inline)) {
          sums[0] += (I)V::template zip16<false>((B)low, B{});
          sums[1] += (I)V::template zip16<true>((B)low, B{});
          sums[2] += (I)V::template zip16<false>((B)high, B{});
          sums[3] += (I)V::template zip16<true>((B)high, B{});
          low = high = W{};
          pending = 0;
        };
        for (int64_t y = 0; y < args.y.count; ++y) {
          for (int64_t x = 0; x < span.count; ++x) {
            B bytes = V::load_part(B{}, corner + y * down + x * across, part);
            if (kFloats) bytes = V::scatter_packed(bytes);
            low += (W)V::template zip8<false>(bytes, B{});
            high += (W)V::template zip8<true>(bytes, B{});
            if (++pending == kSumsPerWord) flush();
          }
        }
        flush();
        const float scale = args.multiplier / static_cast<float>(args.y.divisor * span.divisor);
        typename V::F means[4];
        OCTET_UNROLL
        for (int v = 0; v < 4; ++v) means[v] = Ops<V>::to_float(sums[v]) * scale;
        if constexpr (kFloats) {
          float* output = static_cast<float*>(args.output.data) + out;
          OCTET_EACH (v, 4) {
            Ops<V>::store_up_to(output + v * V::kLanes, means[v], (channels - v * V::kLanes) * 4);
          }
        } else {
          V::store_part(static_cast<uint8_t*>(args.output.data) + out, rounder(means), part);
        }
      });
}

}  // namespace octet::int8
