#pragma once

// The exponentials are summed as integers, so the sum does not depend on the width of a vector.

#include "providers/int8/kernels/finish.h"

namespace octet::int8 {

template <typename V>
OCTET_INLINE uint8_t highest_byte(typename V::B bytes) {
  using O = Ops<V>;
  typedef uint8_t Piece __attribute__((vector_size(16)));
  typedef uint64_t Halves __attribute__((vector_size(16)));
  Piece pieces[kBytes<V> / 16];
  __builtin_memcpy(pieces, &bytes, sizeof bytes);
  Piece highest = pieces[0];
  OCTET_EACH (i, kBytes<V> / 16) highest = O::max(highest, pieces[i]);
  highest = O::max(highest, (Piece)Halves{((Halves)highest)[1], 0});
  OCTET_EACH (i, 3) highest = O::max(highest, (Piece)((Halves)highest >> (32 >> i)));
  return highest[0];
}

template <typename V>
OCTET_INLINE int64_t sum_of_lanes(const typename V::U (&vectors)[4]) {
  typedef uint64_t Halves __attribute__((vector_size(16)));
  Halves pieces[V::kLanes];
  __builtin_memcpy(pieces, vectors, sizeof pieces);
  Halves sums{};
  OCTET_EACH (i, V::kLanes) sums += (pieces[i] & 0xffffffffU) + (pieces[i] >> 32);
  return static_cast<int64_t>(sums[0] + sums[1]);
}

template <typename V>
void softmax_rows(Extent extent, Rows<const uint8_t> in, Rows<uint8_t> out,
                  const SoftmaxParameters& shared, void* scratch) {
  using O = Ops<V>;
  using B = typename V::B;
  using F = typename V::F;
  using U = typename V::U;
  constexpr float kUnit = 1 << 20;
  const SoftmaxParameters p = shared;
  const Rounder<V> rounder(p.rounding);
  const int64_t count = extent.columns;
  // Where a row's last vector starts, and which of its bytes are the row's.
  const int64_t last = (count - 1) / kBytes<V> * kBytes<V>;
  B inside{};
  for (int i = 0; i < kBytes<V>; ++i) inside[i] = last + i < count ? 255 : 0;
  F counts[4];
  O::unpack_floats(inside & 1, counts);
  const bool dense = in.stride == count && out.stride == count;
  auto* exponentials = static_cast<F*>(scratch);
  for (int64_t row = 0; row < extent.rows; ++row, in.data += in.stride, out.data += out.stride) {
    // The last vector may reach into the rows to come, which is faster than taking a part of it.
    const int64_t room = (dense ? extent.rows - row : 1) * count - last;
    const B tail = O::template load_up_to<B>(in.data + last, room) & inside;
    B peaks = tail;
    for (int64_t i = 0; i < last; i += kBytes<V>)
      peaks = O::max(peaks, O::template load<B>(in.data + i));
    const auto highest = static_cast<float>(highest_byte<V>(peaks));

    U sums[4] = {};
    const auto exponentiate = [&](int64_t i, B bytes, bool is_last) OCTET_INLINE_LAMBDA {
      F x[4];
      O::unpack_floats(bytes, x);
      OCTET_EACH (v, 4) x[v] = (highest - x[v]) * p.scale;
      exp_negated<V>(x);
      OCTET_EACH (v, 4) {
        x[v] *= is_last ? counts[v] * kUnit : O::splat(kUnit);
        exponentials[i / V::kLanes + v] = x[v];
        sums[v] += (U)V::round(x[v]);
      }
    };
    for (int64_t i = 0; i < last; i += kBytes<V>)
      exponentiate(i, O::template load<B>(in.data + i), false);
    exponentiate(last, tail, true);

    const float multiplier = p.multiplier / static_cast<float>(sum_of_lanes<V>(sums));
    for (int64_t i = 0; i <= last; i += kBytes<V>) {
      F x[4];
      OCTET_EACH (v, 4) x[v] = exponentials[i / V::kLanes + v] * multiplier;
      O::store_up_to(out.data + i, rounder(x), last + room - i);
    }
  }
}

template <typename V>
void softmax_of_floats(Extent extent, Rows<float> in, Rows<uint8_t> out,
                       const SoftmaxParameters& shared) {
  using O = Ops<V>;
  using F = typename V::F;
  using U = typename V::U;
  constexpr float kUnit = 1 << 20;
  const SoftmaxParameters p = shared;
  const Rounder<V> rounder(p.rounding);
  const int64_t count = (extent.columns + kBytes<V> - 1) / kBytes<V> * kBytes<V>;
  const auto row_at = [&](int64_t row) { return in.data + row * in.stride; };
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t i = extent.columns; i < count; ++i) row_at(row)[i] = -kInfinity;
  }
  // Each pass goes over several rows, which keeps one row's folds from holding up the next.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < extent.rows; first += kRows) {
    const int64_t rows = O::min(kRows, extent.rows - first);
    float peaks[kRows], multipliers[kRows];
    for (int64_t r = 0; r < rows; ++r) {
      F highest = O::splat(-kInfinity);
      for (int64_t i = 0; i < count; i += V::kLanes)
        highest = V::max(O::template load<F>(row_at(first + r) + i), highest);
      peaks[r] = highest[0];
      OCTET_EACH (lane, V::kLanes) peaks[r] = O::max(peaks[r], float{highest[lane]});
    }
    for (int64_t r = 0; r < rows; ++r) {
      float* row = row_at(first + r);
      U sums[4] = {};
      for (int64_t i = 0; i < count; i += kBytes<V>) {
        F x[4];
        OCTET_EACH (v, 4) x[v] = peaks[r] - O::template load<F>(row + i + v * V::kLanes);
        exp_negated<V>(x);
        OCTET_EACH (v, 4) {
          O::store(row + i + v * V::kLanes, x[v] * kUnit);
          sums[v] += (U)V::round(x[v] * kUnit);
        }
      }
      uint32_t lanes[kBytes<V>];
      __builtin_memcpy(lanes, sums, sizeof lanes);
      int64_t sum = 0;
      _Pragma("GCC unroll 1") for (const uint32_t lane : lanes) sum += lane;
      multipliers[r] = sum == 0 ? 0 : p.multiplier / static_cast<float>(sum);
    }
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t i = 0; i < count; i += kBytes<V>) {
        F x[4];
        OCTET_EACH (v, 4)
          x[v] = O::template load<F>(row_at(first + r) + i + v * V::kLanes) * multipliers[r];
        O::store(out.data + (first + r) * out.stride + i, V::gather_packed(rounder(x)));
      }
    }
  }
}

}  // namespace octet::int8
