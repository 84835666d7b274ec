#pragma once

// The traits that the portable and the NEON kernels share. `V` is the deriving type.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

template <typename V>
struct Vector128 {
  typedef int32_t I __attribute__((vector_size(16)));
  typedef uint32_t U __attribute__((vector_size(16)));
  typedef float F __attribute__((vector_size(16)));
  typedef int16_t W __attribute__((vector_size(16)));
  typedef uint16_t H __attribute__((vector_size(16)));
  typedef uint8_t B __attribute__((vector_size(16)));

  static constexpr int kLanes = 4;

  static OCTET_INLINE F min(F a, F b) { return a < b ? a : b; }
  static OCTET_INLINE F max(F a, F b) { return a > b ? a : b; }

  template <int kVector>
  static OCTET_INLINE I unpack(B bytes) {
    return (I)zip16<kVector % 2 == 1>(zip8<kVector / 2 == 1>(bytes, B{}), B{});
  }
  static OCTET_INLINE B gather_packed(B bytes) { return bytes; }
  static OCTET_INLINE B scatter_packed(B bytes) { return bytes; }
  static OCTET_INLINE B zip_order(B bytes) { return bytes; }

  template <bool kHigh>
  static OCTET_INLINE B zip8(B a, B b) {
    return kHigh ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14,
                                           30, 15, 31)
                 : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                           23);
  }
  template <bool kHigh>
  static OCTET_INLINE B zip16(B a, B b) {
    return (B)(kHigh ? __builtin_shufflevector((W)a, (W)b, 4, 12, 5, 13, 6, 14, 7, 15)
                     : __builtin_shufflevector((W)a, (W)b, 0, 8, 1, 9, 2, 10, 3, 11));
  }
  static OCTET_INLINE B drop_fourth(I pixels) {
    return __builtin_shufflevector((B)pixels, B{}, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 16,
                                   16, 16);
  }

  struct Part {
    int64_t first;
    int64_t count;
  };
  static OCTET_INLINE Part part(int64_t first, int64_t count) { return {first, count}; }
  static OCTET_INLINE B load_part(B into, const uint8_t* from, Part part) {
    if (part.count == 16) return Ops<V>::template load<B>(from);
    uint8_t copy[32];
    Ops<V>::store(copy, into);
    Ops<V>::copy_short(copy + part.first, from, part.count);
    return Ops<V>::template load<B>(copy);
  }
  static OCTET_INLINE void store_part(uint8_t* to, B bytes, Part part) {
    if (part.count == 16) return Ops<V>::store(to, bytes);
    uint8_t copy[32];
    Ops<V>::store(copy, bytes);
    Ops<V>::copy_short(to, copy + part.first, part.count);
  }
};

}  // namespace octet::int8
