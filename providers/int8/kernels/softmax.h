#pragma once

// The exponentials are summed as integers, so the sum does not depend on the width of a vector.

#include "providers/int8/kernels/finish.h"

namespace octet::int8 {

template <typename V>
OCTET_INLINE uint8_t highest_byte(const uint8_t* bytes, int64_t count) {
  using B = typename V::B;
  B highest{};
  for (int64_t i = 0; i < count; i += kBytes<V>) {
    highest = Ops<V>::max(highest, Ops<V>::template load_up_to<B>(bytes + i, count - i));
  }
  uint8_t lanes[kBytes<V>];
  Ops<V>::store(lanes, highest);
  uint8_t result = 0;
  _Pragma("GCC unroll 1") for (const uint8_t lane : lanes) result = Ops<V>::max(result, lane);
  return result;
}

template <typename V>
void softmax_rows(Extent extent, Rows<const uint8_t> in, Rows<uint8_t> out,
                  const SoftmaxParameters& shared, void* scratch) {
  using O = Ops<V>;
  using F = typename V::F;
  using U = typename V::U;
  constexpr float kUnit = 1 << 20;
  const SoftmaxParameters p = shared;
  const Rounder<V> rounder(p.rounding);
  const int64_t count = extent.columns;
  const int64_t padding = (kBytes<V> - count % kBytes<V>) % kBytes<V>;
  auto* exponentials = static_cast<F*>(scratch);
  for (int64_t row = 0; row < extent.rows; ++row, in.data += in.stride, out.data += out.stride) {
    const auto highest = static_cast<float>(highest_byte<V>(in.data, count));
    const auto exponentiate = [&](F(&x)[4]) __attribute__((always_inline)) {
      OCTET_EACH (v, 4) x[v] = (highest - x[v]) * p.scale;
      exp_negated<V>(x);
      OCTET_EACH (v, 4) x[v] *= kUnit;
    };
    U sums[4] = {};
    for (int64_t i = 0; i < count; i += kBytes<V>) {
      F x[4];
      O::unpack_floats(O::template load_up_to<typename V::B>(in.data + i, count - i), x);
      exponentiate(x);
      OCTET_EACH (v, 4) {
        exponentials[i / V::kLanes + v] = x[v];
        sums[v] += (U)V::round(x[v]);
      }
    }
    // The bytes past the row's end were read as 0.
    F zero[1] = {O::splat(highest * p.scale)};
    exp_negated<V>(zero);
    int64_t sum = -padding * V::round(zero[0] * kUnit)[0];
    uint32_t lanes[kBytes<V>];
    __builtin_memcpy(lanes, sums, sizeof lanes);
    _Pragma("GCC unroll 1") for (const uint32_t lane : lanes) sum += lane;
    const float multiplier = p.multiplier / static_cast<float>(sum);
    for (int64_t i = 0; i < count; i += kBytes<V>) {
      F x[4];
      OCTET_UNROLL
      for (int v = 0; v < 4; ++v) x[v] = exponentials[i / V::kLanes + v] * multiplier;
      O::store_up_to(out.data + i, rounder(x), count - i);
    }
  }
}

}  // namespace octet::int8
