#pragma once

// What the kernel templates share. Each takes a traits type `V` that its instruction set's source
// file defines in an unnamed namespace, so no instantiation is visible to another instruction set.
// For the same reason these headers use no standard-library templates. `V` provides:
//
//   I, U, F, W, B   vectors of int32, uint32, float, int16 and uint8, in the compiler's own types
//                   (g++ 12 spills accumulators that are declared as __m512i)
//   H               a vector of uint16
//   kLanes          32-bit lanes in a vector
//   kRegisters      16 or 32
//   kDepth          4 if `dot_bytes` exists, else 2
//   kTileVectors, kTileRows, kNarrowTileRows   the GEMM tiles that fit the registers
//   dot_bytes, dot_words   sums + products of four u8 by s8, or two int16, in each lane. Where
//                   `dot_words` is missing, so is Winograd's method
//   kSignedInputs   optional: `dot_bytes` is s8 by s8, so inputs are `flipped`
//   arranged        optional: reorders a vector as both operands of the dot product need it
//   dot_lane        optional: the dot product of one lane of the inputs with each of the weights
//   pair_sums       optional: the products of two u8 by s8 in each int16, saturated. With it come
//                   `word_sums`, of the two int16 in each lane, and `any`, of a comparison
//   min, max        of floats; the second argument if either is NaN
//   round           float to int32, to nearest even. NaN is the lowest, unless `kRoundsNanToZero`
//   narrow, narrow_words   two vectors of int32 saturated to int16, and two of those to uint8.
//                   Together they pack four vectors in `packed_channel` order; `unpack<n>` undoes
//                   it
//   unpack_times    optional: one vector of `Ops::unpack_times`
//   saturated_sum, magnitude   of int16
//   scale           the product of int16 over 2^15, rounded half up
//   high_product    the upper half of the product of uint16
//   gather_packed   puts packed bytes in the order of their vectors' lanes; `scatter_packed`
//                   is its inverse
//   zip8, zip16     <false> interleaves the low halves of each 128 bits, <true> the high ones
//   zip_order       arranges bytes so that the two zips give consecutive output
//   load_widened    half a vector of bytes as int16
//   drop_fourth     keeps three bytes of each lane
//   Part, part      a range of a vector's bytes, for `load_part` and `store_part`, which touch no
//                   other memory
//   Table           made from a `ByteTable`, and called on a vector
//   Pieces          made from `GatePieces`, and called as `SlicedPieces` is

#include <cstdint>

#include "providers/int8/kernels/kernels.h"
#include "providers/simd/compiler.h"

// Coalescing makes g++ 12 move or spill the accumulators of nested loops in every round, which
// halves their speed, and expression replacement undoes the interleaving of long chains. Before
// g++ 12 this pragma resets the other options, so one is repeated.
#if !defined(__clang__)
#pragma GCC optimize("no-tree-coalesce-vars", "no-tree-ter", "fp-contract=off")
#endif

namespace octet::int8 {

template <typename V>
constexpr int kBytes = 4 * V::kLanes;

template <typename V>
constexpr bool kFlipsInputs = requires {
  V::kSignedInputs;
};
template <typename V>
constexpr bool kMultipliesByLane = requires(typename V::I x) {
  V::dot_lane(x, x, 0, x);
};

/// Functions on any vector type, here only to take `V`'s linkage.
template <typename V>
struct Ops {
  using I = typename V::I;
  using F = typename V::F;
  using B = typename V::B;

  template <typename T>
  static OCTET_INLINE T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }
  template <typename T>
  static OCTET_INLINE void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof value);
  }

  /// A memcpy of less than a vector, without the call that would spill every register.
  static OCTET_INLINE void copy_short(uint8_t* to, const uint8_t* from, int64_t count) {
    if (count < 8) {
      _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; ++i) {
        to[i] = from[i];
        asm("");  // Keeps the compiler from turning the loop back into a call.
      }
      return;
    }
    const int64_t last = count - 8;
    OCTET_UNROLL
    for (int64_t i = 0; i < kBytes<V>; i += 8) {
      __builtin_memcpy(to + min(i, last), from + min(i, last), 8);
    }
  }

  /// The first `bytes` bytes, which may be more than a vector's or fewer than none.
  template <typename T>
  static OCTET_INLINE T load_up_to(const void* from, int64_t bytes) {
    if (bytes >= kBytes<V>) return load<T>(from);
    if (bytes <= 0) return T{};
    return (T)V::load_part(B{}, static_cast<const uint8_t*>(from), V::part(0, bytes));
  }
  template <typename T>
  static OCTET_INLINE void store_up_to(void* to, T value, int64_t bytes) {
    if (bytes >= kBytes<V>) return store(to, value);
    if (bytes > 0) V::store_part(static_cast<uint8_t*>(to), (B)value, V::part(0, bytes));
  }

  /// Both give `b` if `a` is NaN.
  template <typename T>
  static OCTET_INLINE T min(T a, T b) {
    return a < b ? a : b;
  }
  template <typename T>
  static OCTET_INLINE T max(T a, T b) {
    return a > b ? a : b;
  }

  static OCTET_INLINE F splat(float value) { return value - F{}; }
  static OCTET_INLINE F to_float(I value) { return __builtin_convertvector(value, F); }

  template <int kDepth>
  static OCTET_INLINE I dot(I sums, I inputs, I weights) {
    if constexpr (kDepth == 4) {
      return V::dot_bytes(sums, inputs, weights);
    } else {
      return V::dot_words(sums, inputs, weights);
    }
  }

  /// Unsigned bytes as `dot` takes them. If they are made signed, each sum lacks 128 times its
  /// weights, which `with_lack` adds.
  static OCTET_INLINE I flipped(I inputs) {
    return kFlipsInputs<V> ? (I)((B)inputs ^ 128) : inputs;
  }
  /// For `count` vectors of weights, `stride` apart.
  static OCTET_INLINE I with_lack(I sums, const I* weights, int64_t count, int64_t stride) {
    if constexpr (kFlipsInputs<V>) {
      I negated{};
      for (int64_t i = 0; i < count; ++i)
        negated = V::dot_bytes(negated, flipped(I{}), weights[i * stride]);
      sums = (I)((typename V::U)sums - (typename V::U)negated);
    }
    return sums;
  }
  static OCTET_INLINE I arranged(I operand) {
    if constexpr (requires { V::arranged(operand); }) return V::arranged(operand);
    return operand;
  }

  /// The input of `dot_lane` for 4 of these 16 bytes.
  static OCTET_INLINE I lane_of(const uint8_t* bytes, int lane) {
    if constexpr (kMultipliesByLane<V>) return load<I>(bytes);
    return I{} + load<int32_t>(bytes + 4 * lane);
  }
  /// The weights are `arranged`.
  template <int kDepth>
  static OCTET_INLINE I dot_lane(I sums, I inputs, [[maybe_unused]] int lane, I weights) {
    if constexpr (kMultipliesByLane<V>) {
      return V::dot_lane(sums, inputs, lane, weights);
    } else {
      return dot<kDepth>(sums, inputs, weights);
    }
  }

  /// Interleaves `kDepth` rows of bytes into the inputs of `dot`, in `packed_channel` order.
  template <int kDepth = V::kDepth>
  static OCTET_INLINE void interleave_rows(const B* rows, I* out) {
    constexpr bool kWords = kDepth == 2;
    const B second = kWords ? B{} : rows[1];
    const B third = rows[kDepth / 2];
    const B fourth = kWords ? B{} : rows[kDepth - 1];
    const B low01 = V::template zip8<false>(rows[0], second);
    const B high01 = V::template zip8<true>(rows[0], second);
    const B low23 = V::template zip8<false>(third, fourth);
    const B high23 = V::template zip8<true>(third, fourth);
    out[0] = (I)V::template zip16<false>(low01, low23);
    out[1] = (I)V::template zip16<true>(low01, low23);
    out[2] = (I)V::template zip16<false>(high01, high23);
    out[3] = (I)V::template zip16<true>(high01, high23);
  }

  static OCTET_INLINE void unpack_floats(B bytes, F* out) {
    out[0] = to_float(V::template unpack<0>(bytes));
    out[1] = to_float(V::template unpack<1>(bytes));
    out[2] = to_float(V::template unpack<2>(bytes));
    out[3] = to_float(V::template unpack<3>(bytes));
  }

  /// `(float(byte) - zero_point) * factor`. Unless the zero point is 0, the factors must be whole
  /// numbers of at most 255 either way.
  template <int kVector = 0>
  static OCTET_INLINE void unpack_times(B bytes, const F* factors, float zero_point, F* out) {
    if constexpr (requires { V::template unpack_times<0>(bytes, *factors, zero_point); }) {
      out[kVector] = V::template unpack_times<kVector>(bytes, factors[kVector], zero_point);
    } else {
      out[kVector] = (to_float(V::template unpack<kVector>(bytes)) - zero_point) * factors[kVector];
    }
    if constexpr (kVector < 3) unpack_times<kVector + 1>(bytes, factors, zero_point, out);
  }
};

/// A `Rounding` in registers.
template <typename V>
class Rounder {
 public:
  using B = typename V::B;
  using F = typename V::F;

  explicit OCTET_INLINE Rounder(const Rounding& rounding)
      : zero_point_(typename V::W{} + static_cast<int16_t>(rounding.zero_point)),
        low_(B{} + rounding.low),
        high_(B{} + rounding.high),
        clamps_(rounding.low != 0 || rounding.high != 255),
        only_saturates_(!clamps_ && rounding.zero_point == 0) {}

  /// In packed order. The values must fit int32.
  OCTET_INLINE B operator()(F a, F b, F c, F d) const {
    return (*this)(V::narrow(V::round(a), V::round(b)), V::narrow(V::round(c), V::round(d)));
  }
  OCTET_INLINE B operator()(typename V::W low, typename V::W high) const {
    if (only_saturates_) return V::narrow_words(low, high);
    const B bytes =
        V::narrow_words(V::saturated_sum(low, zero_point_), V::saturated_sum(high, zero_point_));
    if (__builtin_expect(clamps_, 0)) return Ops<V>::min(Ops<V>::max(bytes, low_), high_);
    return bytes;
  }
  OCTET_INLINE B operator()(const F* four) const {
    return (*this)(four[0], four[1], four[2], four[3]);
  }

 private:
  typename V::W zero_point_;
  B low_;
  B high_;
  bool clamps_;
  bool only_saturates_;  ///< As after a Relu.
};

/// A table lookup from 16-entry shuffles, which give 0 for an index of 128 or more. Subtracting 16
/// at each step switches one more slice off, so the slices are stored as running differences.
template <typename V>
struct SlicedTable {
  using B = typename V::B;

  explicit SlicedTable(const ByteTable& table) {
    for (int slice = 0; slice < 16; ++slice) {
      slices[slice] = V::repeat_128(table.entries + 16 * slice);
      if (slice % 8 != 0) slices[slice] ^= V::repeat_128(table.entries + 16 * (slice - 1));
    }
  }

  OCTET_INLINE B operator()(B bytes) const {
    B index = bytes & 127;
    B low{};
    B high{};
    OCTET_UNROLL
    for (int slice = 0; slice < 8; ++slice) {
      low ^= V::shuffle_128(slices[slice], index);
      high ^= V::shuffle_128(slices[slice + 8], index);
      index -= 16;
    }
    return bytes > 127 ? high : low;
  }

  B slices[16];
};

}  // namespace octet::int8
