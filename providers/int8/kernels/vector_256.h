#pragma once

// The traits that AVX2 and AVX-VNNI share. `V` is the deriving type, which adds the dot products.

#include <immintrin.h>

#include "providers/int8/kernels/gate.h"

namespace octet::int8 {

template <typename V>
struct Vector256 {
  typedef int32_t I __attribute__((vector_size(32)));
  typedef uint32_t U __attribute__((vector_size(32)));
  typedef float F __attribute__((vector_size(32)));
  typedef int16_t W __attribute__((vector_size(32)));
  typedef uint16_t H __attribute__((vector_size(32)));
  typedef uint8_t B __attribute__((vector_size(32)));
  using Raw = __m256i;
  using Table = SlicedTable<V>;
  using Pieces = SlicedPieces<V>;

  static constexpr int kLanes = 8;
  static constexpr int kRegisters = 16;
  static constexpr int kTileVectors = 2;
  static constexpr int kTileRows = 6;
  static constexpr int kNarrowTileRows = 8;

  static OCTET_INLINE F min(F a, F b) { return _mm256_min_ps(a, b); }
  static OCTET_INLINE F max(F a, F b) { return _mm256_max_ps(a, b); }
  static OCTET_INLINE I round(F x) { return (I)_mm256_cvtps_epi32(x); }

  static OCTET_INLINE W narrow(I a, I b) { return (W)_mm256_packs_epi32((Raw)a, (Raw)b); }
  static OCTET_INLINE B narrow_words(W a, W b) { return (B)_mm256_packus_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W saturated_sum(W a, W b) { return (W)_mm256_adds_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W magnitude(W a) { return (W)_mm256_abs_epi16((Raw)a); }
  static OCTET_INLINE W scale(W a, W b) { return (W)_mm256_mulhrs_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W high_product(W a, W b) { return (W)_mm256_mulhi_epu16((Raw)a, (Raw)b); }
  template <int kVector>
  static OCTET_INLINE I unpack(B bytes) {
    return (I)shuffle_128(bytes, (B)((I{0, 1, 2, 3, 0, 1, 2, 3} + 4 * kVector) | ~0xff));
  }
  static OCTET_INLINE B permute(B bytes, I lanes) {
    return (B)_mm256_permutevar8x32_epi32((Raw)bytes, (Raw)lanes);
  }
  static OCTET_INLINE B gather_packed(B bytes) { return permute(bytes, I{0, 4, 1, 5, 2, 6, 3, 7}); }
  static OCTET_INLINE B scatter_packed(B bytes) {
    return permute(bytes, I{0, 2, 4, 6, 1, 3, 5, 7});
  }

  template <bool kHigh>
  static OCTET_INLINE B zip8(B a, B b) {
    return (B)(kHigh ? _mm256_unpackhi_epi8((Raw)a, (Raw)b) : _mm256_unpacklo_epi8((Raw)a, (Raw)b));
  }
  template <bool kHigh>
  static OCTET_INLINE B zip16(B a, B b) {
    return (B)(kHigh ? _mm256_unpackhi_epi16((Raw)a, (Raw)b)
                     : _mm256_unpacklo_epi16((Raw)a, (Raw)b));
  }
  static OCTET_INLINE B zip_order(B bytes) { return (B)_mm256_permute4x64_epi64((Raw)bytes, 0xd8); }
  static OCTET_INLINE __m128i load_128(const uint8_t* from) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  }
  static OCTET_INLINE W load_widened(const uint8_t* from) {
    return (W)_mm256_cvtepu8_epi16(load_128(from));
  }
  static OCTET_INLINE B drop_fourth(I pixels) {
    constexpr uint8_t kBytesKept[16] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
    return permute(shuffle_128((B)pixels, repeat_128(kBytesKept)), I{0, 1, 2, 4, 5, 6});
  }
  static OCTET_INLINE B repeat_128(const uint8_t* from) {
    return (B)_mm256_broadcastsi128_si256(load_128(from));
  }
  static OCTET_INLINE B shuffle_128(B bytes, B index) {
    return (B)_mm256_shuffle_epi8((Raw)bytes, (Raw)index);
  }

  struct Part {
    int64_t first;
    int64_t count;
  };
  static OCTET_INLINE Part part(int64_t first, int64_t count) { return {first, count}; }

  static OCTET_INLINE B load_part(B into, const uint8_t* from, Part part) {
    if (part.first == 0 && part.count == 32) return Ops<V>::template load<B>(from);
    if (part.count == 16) {
      return (B)(part.first == 0 ? _mm256_inserti128_si256((Raw)into, load_128(from), 0)
                                 : _mm256_inserti128_si256((Raw)into, load_128(from), 1));
    }
    // By lanes, and then the odd bytes. Through memory, the load would wait for the stores.
    const I lanes = I{0, 1, 2, 3, 4, 5, 6, 7} - static_cast<int32_t>(part.first / 4);
    const auto whole = static_cast<int32_t>(part.count >> 2);
    const I inside = (lanes >= 0) & (lanes < whole);
    I result = inside ? (I)_mm256_maskload_epi32(reinterpret_cast<const int*>(from - part.first),
                                                 (Raw)inside)
                      : (I)into;
    if ((part.count & 3) == 0) return (B)result;
    const uint8_t* odd = from + (part.count & ~3);
    const int64_t last = (part.count & 3) - 1;
    const int32_t bytes = odd[0] | odd[last / 2] << last / 2 * 8 | odd[last] << last * 8;
    return (B)(lanes == whole ? I{} + bytes : result);
  }
  static OCTET_INLINE void store_part(uint8_t* to, B value, Part part) {
    if (part.first == 0 && part.count == 32) return Ops<V>::store(to, value);
    if (part.count == 16) {
      return Ops<V>::store(to, part.first == 0 ? _mm256_castsi256_si128((Raw)value)
                                               : _mm256_extracti128_si256((Raw)value, 1));
    }
    uint8_t bytes[32];
    Ops<V>::store(bytes, value);
    Ops<V>::copy_short(to, bytes + part.first, part.count);
  }
};

}  // namespace octet::int8
