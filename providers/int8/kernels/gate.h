#pragma once

// SiLU and its kin in 16-bit integers; `GateArgs` describes the method.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// Looks up the pieces of two vectors with 16-entry shuffles of bytes: the low and the high ones
/// apart.
template <typename V>
class SlicedPieces {
 public:
  using B = typename V::B;
  using W = typename V::W;

  explicit OCTET_INLINE SlicedPieces(const GatePieces& pieces) {
    OCTET_EACH (table, 2) {
      const int16_t* words = table == 0 ? pieces.starts : pieces.rises;
      uint8_t bytes[2][kGatePieces];
      for (int i = 0; i < kGatePieces; ++i) {
        bytes[0][i] = static_cast<uint8_t>(words[i]);
        bytes[1][i] = static_cast<uint8_t>(words[i] >> 8);
      }
      OCTET_EACH (i, 4) slices_[table][i] = V::repeat_128(bytes[i / 2] + i % 2 * 16);
    }
  }

  OCTET_INLINE void operator()(const W* index, W* starts, W* rises) const {
    const B both = V::narrow_words(index[0], index[1]);
    // An index of 128 or more gives 0.
    const B first = both + 112, second = both - 16;
    OCTET_EACH (table, 2) {
      const B* slice = slices_[table];
      const B low = V::shuffle_128(slice[0], first) | V::shuffle_128(slice[1], second);
      const B high = V::shuffle_128(slice[2], first) | V::shuffle_128(slice[3], second);
      W* words = table == 0 ? starts : rises;
      words[0] = (W)V::template zip8<false>(low, high);
      words[1] = (W)V::template zip8<true>(low, high);
    }
  }

 private:
  B slices_[2][4];
};

/// Turns each four vectors of sums into one of bytes, in packed order. Sum `i` is vector
/// `i % kVectors` of the columns from `column` on.
template <typename V, int kVectors>
class GateRounder {
 public:
  using I = typename V::I;
  using W = typename V::W;
  using B = typename V::B;

  OCTET_INLINE GateRounder(const GateArgs& gate, int64_t column, const Rounding& rounding)
      : pieces_(*gate.pieces), rounder_(rounding) {
    const auto vector = [&](const int32_t* values, int i) OCTET_INLINE_LAMBDA {
      return Ops<V>::template load<I>(values + column + i % kVectors * V::kLanes);
    };
    OCTET_EACH (i, kVectors) shifts_[i] = vector(gate.shifts, i);
    OCTET_EACH (w, kWords) {
      const auto words = [&](const int32_t* values) OCTET_INLINE_LAMBDA {
        return V::narrow(vector(values, 2 * w), vector(values, 2 * w + 1));
      };
      channels_[w] = {words(gate.scales), words(gate.positions), words(gate.limits),
                      words(gate.multipliers)};
    }
  }

  /// Each step is taken on all the vectors before the next, since one chain of them is long.
  template <int kPacks>
  OCTET_INLINE void operator()(const I* sums, B (&bytes)[kPacks]) const {
    using H = typename V::H;
    constexpr int kCount = 2 * kPacks;
    W x[kCount], size[kCount], index[kCount], part[kCount], curve[kCount], rise[kCount];
    const auto own = [&](int w) OCTET_INLINE_LAMBDA { return &channels_[w % kWords]; };
    OCTET_EACH (w, kCount) {
      x[w] = V::narrow(sums[2 * w] >> shifts_[2 * w % kVectors],
                       sums[2 * w + 1] >> shifts_[(2 * w + 1) % kVectors]);
    }
    OCTET_EACH (w, kCount) x[w] = V::scale(x[w], own(w)->scales);
    OCTET_EACH (w, kCount) size[w] = V::magnitude(x[w]);
    OCTET_EACH (w, kCount) part[w] = Ops<V>::min(size[w], own(w)->limits);
    OCTET_EACH (w, kCount) index[w] = V::high_product(part[w], own(w)->positions);
    OCTET_EACH (w, kCount) part[w] = (W)((H)part[w] * (H)own(w)->positions);
    OCTET_EACH (p, kPacks) pieces_(index + 2 * p, curve + 2 * p, rise + 2 * p);
    OCTET_EACH (w, kCount) rise[w] = V::high_product(rise[w], part[w]);
    OCTET_EACH (w, kCount) curve[w] += rise[w];
    OCTET_EACH (w, kCount) curve[w] = V::scale(size[w], curve[w]);
    OCTET_EACH (w, kCount) x[w] = V::saturated_sum(x[w], curve[w]);
    OCTET_EACH (w, kCount) x[w] = V::scale(x[w], own(w)->multipliers);
    OCTET_EACH (p, kPacks) bytes[p] = rounder_(x[2 * p], x[2 * p + 1]);
  }

 private:
  static constexpr int kWords = (kVectors + 1) / 2;

  struct Channels {
    W scales, positions, limits, multipliers;
  };

  typename V::Pieces pieces_;
  Rounder<V> rounder_;
  I shifts_[kVectors];
  Channels channels_[kWords];
};

/// Calls `body` with the output's gate, or with null.
template <typename V, int kVectors, typename Body>
OCTET_INLINE auto with_gate(const SumOutput& output, const Body& body) {
  union Optional {
    OCTET_INLINE Optional() {}
    GateRounder<V, kVectors> gate;
  } optional;
  const bool gated = output.gate.pieces != nullptr;
  if (gated) optional.gate = GateRounder<V, kVectors>(output.gate, 0, output.rounding);
  return body(gated ? &optional.gate : nullptr);
}

}  // namespace octet::int8
