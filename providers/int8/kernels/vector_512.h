#pragma once

// The traits that AVX-512 VNNI and AMX share. `V` is the deriving type.

#include <immintrin.h>

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

template <typename V>
struct Vector512 {
  typedef int32_t I __attribute__((vector_size(64)));
  typedef uint32_t U __attribute__((vector_size(64)));
  typedef float F __attribute__((vector_size(64)));
  typedef int16_t W __attribute__((vector_size(64)));
  typedef uint16_t H __attribute__((vector_size(64)));
  typedef uint8_t B __attribute__((vector_size(64)));
  using Raw = __m512i;
  using Table = SlicedTable<V>;

  static constexpr int kLanes = 16;
  static constexpr int kRegisters = 32;
  static constexpr int kDepth = 4;
  static constexpr int kTileVectors = 4;
  static constexpr int kTileRows = 6;
  static constexpr int kNarrowTileRows = 8;

  // With the intrinsics, g++ 12 copies accumulators between registers in the inner loops.
  static OCTET_INLINE I dot_bytes(I sums, I inputs, I weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
  }
  static OCTET_INLINE I dot_words(I sums, I inputs, I weights) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
  }
  static OCTET_INLINE F min(F a, F b) { return _mm512_min_ps(a, b); }
  static OCTET_INLINE F max(F a, F b) { return _mm512_max_ps(a, b); }
  static OCTET_INLINE I round(F x) { return (I)_mm512_cvtps_epi32(x); }

  static OCTET_INLINE W narrow(I a, I b) { return (W)_mm512_packs_epi32((Raw)a, (Raw)b); }
  static OCTET_INLINE B narrow_words(W a, W b) { return (B)_mm512_packus_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W saturated_sum(W a, W b) { return (W)_mm512_adds_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W magnitude(W a) { return (W)_mm512_abs_epi16((Raw)a); }
  static OCTET_INLINE W scale(W a, W b) { return (W)_mm512_mulhrs_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W high_product(W a, W b) { return (W)_mm512_mulhi_epu16((Raw)a, (Raw)b); }
  template <int kVector>
  static OCTET_INLINE I unpack(B bytes) {
    constexpr I kFirst = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    return (I)shuffle_128(bytes, (B)((kFirst + 4 * kVector) | ~0xff));
  }
  /// 2^15 plus a byte is a float that a shuffle can make. Its product with the factor is not
  /// rounded before the known part is taken away, so one operation both converts and multiplies.
  template <int kVector>
  static OCTET_INLINE F unpack_times(B bytes, F factors, float zero_point) {
    constexpr I kFirst = {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    constexpr float kBase = 0x1p15F;
    const auto raised = (F)_mm512_mask_shuffle_epi8((Raw)(F{} + kBase), 0x2222222222222222,
                                                    (Raw)bytes, (Raw)((kFirst + 4 * kVector) << 8));
    return _mm512_fmsub_ps(raised, factors, factors * (kBase + zero_point));
  }
  static OCTET_INLINE B permute(B bytes, I lanes) {
    return (B)_mm512_permutexvar_epi32((Raw)lanes, (Raw)bytes);
  }
  static OCTET_INLINE B gather_packed(B bytes) {
    constexpr I kOrder = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return permute(bytes, kOrder);
  }
  static OCTET_INLINE B scatter_packed(B bytes) { return gather_packed(bytes); }

  template <bool kHigh>
  static OCTET_INLINE B zip8(B a, B b) {
    return (B)(kHigh ? _mm512_unpackhi_epi8((Raw)a, (Raw)b) : _mm512_unpacklo_epi8((Raw)a, (Raw)b));
  }
  template <bool kHigh>
  static OCTET_INLINE B zip16(B a, B b) {
    return (B)(kHigh ? _mm512_unpackhi_epi16((Raw)a, (Raw)b)
                     : _mm512_unpacklo_epi16((Raw)a, (Raw)b));
  }
  static OCTET_INLINE B zip_order(B bytes) {
    return (B)_mm512_permutexvar_epi64(Raw{0, 4, 1, 5, 2, 6, 3, 7}, (Raw)bytes);
  }
  static OCTET_INLINE W load_widened(const uint8_t* from) {
    return (W)_mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
  static OCTET_INLINE B drop_fourth(I pixels) {
    constexpr uint8_t kBytesKept[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
    constexpr I kLanesKept = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
    return (B)_mm512_permutexvar_epi32((Raw)kLanesKept,
                                       (Raw)shuffle_128((B)pixels, repeat_128(kBytesKept)));
  }
  static OCTET_INLINE B repeat_128(const uint8_t* from) {
    return (B)_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  static OCTET_INLINE B shuffle_128(B bytes, B index) {
    return (B)_mm512_shuffle_epi8((Raw)bytes, (Raw)index);
  }

  struct Pieces {
    explicit OCTET_INLINE Pieces(const GatePieces& pieces)
        : all_starts(_mm512_loadu_si512(pieces.starts)),
          all_rises(_mm512_loadu_si512(pieces.rises)) {}

    OCTET_INLINE void operator()(const W* index, W* starts, W* rises) const {
      OCTET_EACH (w, 2) {
        starts[w] = (W)_mm512_permutexvar_epi16((Raw)index[w], all_starts);
        rises[w] = (W)_mm512_permutexvar_epi16((Raw)index[w], all_rises);
      }
    }

    Raw all_starts, all_rises;
  };

  struct Part {
    __mmask64 mask;
    int64_t first;
  };
  static OCTET_INLINE Part part(int64_t first, int64_t count) {
    __mmask64 mask = (count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1) << first;
#if defined(__clang__)
    // Under AddressSanitizer, clang 14 crashes on a mask that it keeps in a general register.
    asm("" : "+k"(mask));
#endif
    return {mask, first};
  }
  static OCTET_INLINE B load_part(B into, const uint8_t* from, Part part) {
    return (B)_mm512_mask_loadu_epi8((Raw)into, part.mask, from - part.first);
  }
  static OCTET_INLINE void store_part(uint8_t* to, B bytes, Part part) {
    _mm512_mask_storeu_epi8(to - part.first, part.mask, (Raw)bytes);
  }
};

}  // namespace octet::int8
