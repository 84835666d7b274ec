#pragma once

// The general epilogue. It uses only exactly rounded float operations, in a fixed order, so every
// instruction set gives the same bits.
//
// Each step is taken on several vectors before the next: one vector's chain of operations is so
// long that the CPU would not look far enough ahead to overlap it with others.

#include "providers/int8/kernels/gate.h"

namespace octet::int8 {

/// Replaces each x by e^-x, to a relative error of 1e-5.
template <typename V, int kCount>
OCTET_INLINE void exp_negated(typename V::F (&x)[kCount]) {
  using O = Ops<V>;
  using F = typename V::F;
  using U = typename V::U;
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  constexpr float kShift = 0x1.8p23F;
  F whole[kCount], sum[kCount];
  OCTET_EACH (i, kCount) x[i] *= -1.44269504F;
  OCTET_EACH (i, kCount) x[i] = V::min(V::max(x[i], O::splat(-100)), O::splat(100));
  OCTET_EACH (i, kCount) whole[i] = x[i] + kShift;
  OCTET_EACH (i, kCount) x[i] -= whole[i] - kShift;
  OCTET_EACH (i, kCount) sum[i] = x[i] * 0.00958285F + 0.05590643F;
  OCTET_EACH (i, kCount) sum[i] = sum[i] * x[i] + 0.24024099F;
  OCTET_EACH (i, kCount) sum[i] = sum[i] * x[i] + 0.69312419F;
  OCTET_EACH (i, kCount) sum[i] = sum[i] * x[i] + 1.0F;
  OCTET_EACH (i, kCount) x[i] = (F)((U)sum[i] + ((U)whole[i] << 23));
}

/// Finishes `kVectors` vectors of columns, a few rows at a time. Slot `i` holds vector
/// `i % kVectors` of row `i / kVectors`, and four slots make one vector of bytes.
template <typename V, int kVectors>
class Finisher {
 public:
  OCTET_INLINE Finisher(const FinishArgs& args, int64_t column)
      : args_(args),
        column_(column),
        count_(O::template min<int64_t>(args.extent.columns - column, kVectors * V::kLanes)) {
    OCTET_EACH (i, kRowsPerPack) parts_[i] = V::part(i * kVectors * V::kLanes, count_);
  }

  OCTET_INLINE void run_gate() {
    const GateRounder<V, kVectors> gate(args_.gate, column_, args_.rounding);
    for (int64_t first = 0; first < args_.extent.rows; first += kRows) {
      go_to(first);
      I sums[kSlots];
      load_sums(sums);
      B bytes[kSlots / 4];
      gate(sums, bytes);
      OCTET_EACH (pack, kSlots / 4) store_pack(pack, bytes[pack]);
    }
  }

  OCTET_INLINE void run() {
    for (int64_t first = 0; first < args_.extent.rows; first += kRows) {
      go_to(first);
      I sums[kSlots];
      load_sums(sums);
      if (args_.type == ResultType::Int32) {
        store_words(sums);
        continue;
      }
      F x[kSlots];
      OCTET_EACH (i, kSlots) x[i] = O::to_float(sums[i]);
      if (args_.row_multipliers != nullptr)
        OCTET_EACH (i, kSlots) x[i] *= args_.row_multipliers[rows_[i / kVectors]];
      OCTET_EACH (i, kSlots) x[i] *= by_column<F>(args_.multipliers, i);
      if (args_.offsets != nullptr)
        OCTET_EACH (i, kSlots) x[i] += by_column<F>(args_.offsets, i);
      add_residual(x);
      activate(x);
      OCTET_EACH (i, kSlots) x[i] = V::min(O::splat(args_.high), V::max(O::splat(args_.low), x[i]));
      if (args_.factors.data != nullptr)
        OCTET_EACH (i, kSlots) x[i] *= by_result(args_.factors, i);
      if (args_.type == ResultType::Float) {
        store_words(x);
      } else {
        store_bytes(x);
      }
    }
  }

 private:
  using O = Ops<V>;
  using I = typename V::I;
  using U = typename V::U;
  using F = typename V::F;
  using B = typename V::B;
  static constexpr int kSlots = V::kRegisters == 32 ? 8 : 4;
  static constexpr int kRows = kSlots / kVectors;
  static constexpr int kRowsPerPack = 4 / kVectors;

  /// Past the end, the last row is done again.
  OCTET_INLINE void go_to(int64_t first) {
    OCTET_EACH (r, kRows) rows_[r] = O::min(first + r, args_.extent.rows - 1);
  }

  template <typename T>
  OCTET_INLINE T by_column(const void* values, int slot) const {
    return O::template load<T>(static_cast<const float*>(values) + column_ +
                               slot % kVectors * V::kLanes);
  }
  template <typename T>
  OCTET_INLINE T* at(T* data, int64_t stride, int slot) const {
    return data + rows_[slot / kVectors] * stride + column_ + slot % kVectors * V::kLanes;
  }
  OCTET_INLINE int64_t word_bytes(int slot) const {
    return (count_ - slot % kVectors * V::kLanes) * 4;
  }
  OCTET_INLINE F by_result(Rows<const float> values, int slot) const {
    return O::template load_up_to<F>(at(values.data, values.stride, slot), word_bytes(slot));
  }

  OCTET_INLINE void load_sums(I (&sums)[kSlots]) const {
    OCTET_EACH (i, kSlots) sums[i] = O::template load<I>(at(args_.sums.data, args_.sums.stride, i));
    if (args_.bias != nullptr) {
      OCTET_EACH (i, kSlots) sums[i] = (I)((U)sums[i] + by_column<U>(args_.bias, i));
    }
    if (args_.weight_zero_points == nullptr) return;
    OCTET_EACH (i, kSlots) {
      const uint32_t inputs = args_.input_sums.data[rows_[i / kVectors] * args_.input_sums.stride];
      sums[i] = (I)((U)sums[i] - by_column<U>(args_.weight_zero_points, i) * inputs);
    }
  }

  OCTET_INLINE void add_residual(F (&x)[kSlots]) const {
    if (args_.float_residual.data != nullptr)
      OCTET_EACH (i, kSlots) x[i] += by_result(args_.float_residual, i);
    const Rows<const uint8_t> residual = args_.byte_residual;
    if (residual.data == nullptr) return;
    const auto zero_point = static_cast<float>(args_.residual_zero_point);
    OCTET_EACH (pack, kSlots / 4) {
      B bytes{};
      OCTET_EACH (r, kRowsPerPack) {
        const uint8_t* from = at(residual.data, residual.stride, 4 * pack + r * kVectors);
        bytes = V::load_part(bytes, from, parts_[r]);
      }
      F terms[4];
      O::unpack_floats(V::scatter_packed(bytes), terms);
      OCTET_EACH (i, 4) x[4 * pack + i] += (terms[i] - zero_point) * args_.residual_scale;
    }
  }

  OCTET_INLINE void activate(F (&x)[kSlots]) const {
    if (!args_.activates) return;
    const Activation& f = args_.activation;
    if (f.curve == Curve::Leaky) {
      OCTET_EACH (i, kSlots) x[i] = x[i] < 0 ? x[i] * by_column<F>(args_.slopes, i) : x[i];
      return;
    }
    F gate[kSlots];
    if (f.curve == Curve::Erf || f.curve == Curve::TanhOfCubic) {
      const float* terms = args_.gelu_terms;
      F square[kSlots];
      OCTET_EACH (i, kSlots) square[i] = V::min(x[i] * x[i], O::splat(kGeluReach));
      OCTET_EACH (i, kSlots) gate[i] = square[i] * terms[4] + terms[3];
      OCTET_EACH (t, 3)
        OCTET_EACH (i, kSlots) gate[i] = gate[i] * square[i] + terms[2 - t];
      OCTET_EACH (i, kSlots) gate[i] *= x[i];
    } else if (f.slope == 1 && f.shift == 0) {
      OCTET_EACH (i, kSlots) gate[i] = x[i];
    } else {
      OCTET_EACH (i, kSlots) gate[i] = x[i] * f.slope + f.shift;
    }
    if (f.curve == Curve::Clamp) {
      const F low = O::splat(f.bounds.low), high = O::splat(f.bounds.high);
      OCTET_EACH (i, kSlots) gate[i] = V::min(V::max(gate[i], low), high);
      if (f.scale != 1)
        OCTET_EACH (i, kSlots) gate[i] *= f.scale;
      OCTET_EACH (i, kSlots) x[i] = f.gated ? gate[i] * x[i] : gate[i];
      return;
    }
    if (!f.gated)
      OCTET_EACH (i, kSlots) x[i] = O::splat(1);
    exp_negated<V>(gate);
    if (f.curve == Curve::TanhOfSoftplus) {
      // With e = e^-u, tanh(softplus(u)) = 1 / (1 + e^2 / (e + 1/2)).
      OCTET_EACH (i, kSlots) gate[i] *= gate[i] / (gate[i] + 0.5F);
    }
    OCTET_EACH (i, kSlots) x[i] /= 1.0F + gate[i];
  }

  template <typename T>
  OCTET_INLINE void store_words(const T (&words)[kSlots]) const {
    auto* output = static_cast<float*>(args_.output.data);
    if (count_ == kVectors * V::kLanes) {
      OCTET_EACH (i, kSlots) O::store(at(output, args_.output.stride, i), words[i]);
    } else {
      OCTET_EACH (i, kSlots)
        O::store_up_to(at(output, args_.output.stride, i), words[i], word_bytes(i));
    }
  }

  OCTET_INLINE void store_bytes(F (&x)[kSlots]) const {
    if (args_.byte_multipliers != nullptr) {
      OCTET_EACH (i, kSlots) x[i] *= by_column<F>(args_.byte_multipliers, i);
      OCTET_EACH (i, kSlots) x[i] = V::min(O::splat(512), V::max(O::splat(-512), x[i]));
    } else if (args_.byte_multiplier != 1) {
      OCTET_EACH (i, kSlots) x[i] *= args_.byte_multiplier;
    }
    if constexpr (requires { V::kRoundsNanToZero; })
      OCTET_EACH (i, kSlots) x[i] = V::max(x[i], O::splat(-512));
    const Rounder<V> rounder(args_.rounding);
    OCTET_EACH (pack, kSlots / 4) store_pack(pack, rounder(x + 4 * pack));
  }

  OCTET_INLINE void store_pack(int pack, B packed) const {
    auto* output = static_cast<uint8_t*>(args_.output.data);
    const B bytes = V::gather_packed(packed);
    OCTET_EACH (r, kRowsPerPack) {
      V::store_part(at(output, args_.output.stride, 4 * pack + r * kVectors), bytes, parts_[r]);
    }
  }

  const FinishArgs args_;  ///< A copy, which the stores cannot alias.
  int64_t column_;
  int64_t count_;
  int64_t rows_[kRows];
  typename V::Part parts_[kRowsPerPack];
};

template <typename V, int kVectors>
__attribute__((noinline)) void finish_columns(const FinishArgs& args, int64_t column) {
  if (args.gate.pieces != nullptr) return Finisher<V, kVectors>(args, column).run_gate();
  Finisher<V, kVectors>(args, column).run();
}

template <typename V>
void finish(const FinishArgs& args) {
  for (int64_t column = 0; column < args.extent.columns;) {
    const int64_t left = args.extent.columns - column;
    // Three vectors go as two and one, unless a part of a vector is slow to store.
    const int64_t most_in_two = (V::kLanes == 16 ? 3 : 2) * V::kLanes;
    const int vectors = left > most_in_two ? 4 : left > V::kLanes ? 2 : 1;
    (vectors == 4   ? finish_columns<V, 4>
     : vectors == 2 ? finish_columns<V, 2>
                    : finish_columns<V, 1>)(args, column);
    column += int64_t{vectors} * V::kLanes;
  }
}

}  // namespace octet::int8
