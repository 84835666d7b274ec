#pragma once

// The traits that Arm's tiers share. `V` is the deriving type, which adds the dot products.

#include <arm_neon.h>

#include "providers/int8/kernels/vector_128.h"

namespace octet::int8 {

template <typename V>
struct VectorNeon : Vector128<V> {
  using I = typename Vector128<V>::I;
  using F = typename Vector128<V>::F;
  using W = typename Vector128<V>::W;
  using B = typename Vector128<V>::B;

  // A tile's sums, its rows' inputs, one step's weights and a constant take 30 of the 32 registers.
  static constexpr int kRegisters = 32;
  static constexpr int kTileVectors = 4;
  static constexpr int kTileRows = 5;
  static constexpr int kNarrowTileRows = 6;
  static constexpr bool kRoundsNanToZero = true;

  static OCTET_INLINE I round(F x) { return vcvtnq_s32_f32(x); }
  static OCTET_INLINE W narrow(I a, I b) { return vqmovn_high_s32(vqmovn_s32(a), b); }
  static OCTET_INLINE B narrow_words(W a, W b) { return vqmovun_high_s16(vqmovun_s16(a), b); }
  static OCTET_INLINE W saturated_sum(W a, W b) { return vqaddq_s16(a, b); }
  static OCTET_INLINE W magnitude(W a) { return vabsq_s16(a); }
  static OCTET_INLINE W scale(W a, W b) { return vqrdmulhq_s16(a, b); }
  static OCTET_INLINE W high_product(W a, W b) {
    const auto x = (uint16x8_t)a, y = (uint16x8_t)b;
    return vuzp2q_s16((W)vmull_u16(vget_low_u16(x), vget_low_u16(y)), (W)vmull_high_u16(x, y));
  }
  static OCTET_INLINE W load_widened(const uint8_t* from) { return (W)vmovl_u8(vld1_u8(from)); }
  static OCTET_INLINE B repeat_128(const uint8_t* from) { return vld1q_u8(from); }
  static OCTET_INLINE B shuffle_128(B bytes, B index) { return vqtbl1q_u8(bytes, index); }

  struct Table {
    explicit Table(const ByteTable& table) { __builtin_memcpy(quarters, table.entries, 256); }

    /// An index past a quarter leaves the byte that an earlier one found.
    OCTET_INLINE B operator()(B bytes) const {
      B found = vqtbl4q_u8(quarters[0], bytes);
      found = vqtbx4q_u8(found, quarters[1], bytes ^ 64);
      found = vqtbx4q_u8(found, quarters[2], bytes ^ 128);
      return vqtbx4q_u8(found, quarters[3], bytes ^ 192);
    }

    uint8x16x4_t quarters[4];
  };

  struct Pieces {
    explicit OCTET_INLINE Pieces(const GatePieces& pieces) {
      OCTET_EACH (table, 2) {
        const auto* bytes = reinterpret_cast<const uint8_t*>(table ? pieces.rises : pieces.starts);
        const uint8x16x2_t first = vld2q_u8(bytes), second = vld2q_u8(bytes + 32);
        OCTET_EACH (half, 2) planes[table][half] = {{first.val[half], second.val[half]}};
      }
    }

    OCTET_INLINE void operator()(const W* index, W* starts, W* rises) const {
      const B both = vuzp1q_u8((B)index[0], (B)index[1]);
      OCTET_EACH (table, 2) {
        const B low = vqtbl2q_u8(planes[table][0], both), high = vqtbl2q_u8(planes[table][1], both);
        W* words = table ? rises : starts;
        words[0] = (W)vzip1q_u8(low, high);
        words[1] = (W)vzip2q_u8(low, high);
      }
    }

    uint8x16x2_t planes[2][2];  ///< The low bytes and the high ones of each table.
  };
};

}  // namespace octet::int8
