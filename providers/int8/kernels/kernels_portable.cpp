// The kernels on the compiler's generic 128-bit vectors, which build for any little-endian CPU.

#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace octet::int8 {
namespace {

#if defined(__clang__) || __GNUC__ >= 12
#define OCTET_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define OCTET_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a){__VA_ARGS__})
#endif

struct Portable {
  using I = int32_t __attribute__((vector_size(16)));
  using U = uint32_t __attribute__((vector_size(16)));
  using F = float __attribute__((vector_size(16)));
  using W = int16_t __attribute__((vector_size(16)));
  using H = uint16_t __attribute__((vector_size(16)));
  using B = uint8_t __attribute__((vector_size(16)));

  static constexpr int kLanes = 4;
  static constexpr int kDepth = 2;
  static constexpr int kTileVectors = 2;
  static constexpr int kTileRows = 4;
  static constexpr int kNarrowTileRows = 4;

  static OCTET_INLINE I dot_words(I sums, I inputs, I weights) {
#if defined(__SSE2__)
    return (I)((U)sums + (U)_mm_madd_epi16((__m128i)inputs, (__m128i)weights));
#else
    const auto low = [](I pairs) { return (I)((U)pairs << 16) >> 16; };
    return (I)((U)sums + (U)(low(inputs) * low(weights)) + (U)((inputs >> 16) * (weights >> 16)));
#endif
  }

  static OCTET_INLINE F min(F a, F b) { return a < b ? a : b; }
  static OCTET_INLINE F max(F a, F b) { return a > b ? a : b; }

  /// Adding 1.5 * 2^23 leaves the rounded integer in the low bits. Values past the limit end as 0
  /// or 255 either way, and NaN as the lowest, as on x86.
  static OCTET_INLINE I round(F x) {
    using O = Ops<Portable>;
    constexpr float kLimit = 1 << 21;
    const F shift = O::splat(0x1.8p23F);
    return (I)(O::min(O::max(x, O::splat(-kLimit)), O::splat(kLimit)) + shift) - (I)shift;
  }

#if defined(__SSE2__)
  using Raw = __m128i;
  static OCTET_INLINE W narrow(I a, I b) { return (W)_mm_packs_epi32((Raw)a, (Raw)b); }
  static OCTET_INLINE B narrow_words(W a, W b) { return (B)_mm_packus_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W saturated_sum(W a, W b) { return (W)_mm_adds_epi16((Raw)a, (Raw)b); }
  static OCTET_INLINE W high_product(W a, W b) { return (W)_mm_mulhi_epu16((Raw)a, (Raw)b); }
  static OCTET_INLINE W scale(W a, W b) {
    return (W)(((H)_mm_mulhi_epi16((Raw)a, (Raw)b) << 1) + ((((H)a * (H)b >> 14) + 1) >> 1));
  }
#else
  template <typename T>
  static OCTET_INLINE T within(T x, T low, T high) {
    return Ops<Portable>::min(Ops<Portable>::max(x, low), high);
  }
  static OCTET_INLINE W narrow(I a, I b) {
    const auto fit = [](I x) { return (W)within(x, I{} + INT16_MIN, I{} + INT16_MAX); };
    return OCTET_SHUFFLE(fit(a), fit(b), 0, 2, 4, 6, 8, 10, 12, 14);
  }
  static OCTET_INLINE B narrow_words(W a, W b) {
    const auto fit = [](W x) { return (B)within(x, W{}, W{} + 255); };
    return OCTET_SHUFFLE(fit(a), fit(b), 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  }
  static OCTET_INLINE W saturated_sum(W a, W b) {
    for (int i = 0; i < 8; ++i) a[i] = within<int>(a[i] + b[i], INT16_MIN, INT16_MAX);
    return a;
  }
  static OCTET_INLINE W high_product(W a, W b) {
    for (int i = 0; i < 8; ++i) a[i] = uint32_t{((H)a)[i]} * ((H)b)[i] >> 16;
    return a;
  }
  static OCTET_INLINE W scale(W a, W b) {
    for (int i = 0; i < 8; ++i) a[i] = (a[i] * b[i] + (1 << 14)) >> 15;
    return a;
  }
#endif
  static OCTET_INLINE W magnitude(W a) { return Ops<Portable>::max(a, (W) - (H)a); }
  template <int kVector>
  static OCTET_INLINE I unpack(B bytes) {
    return (I)zip16<kVector % 2 == 1>(zip8<kVector / 2 == 1>(bytes, B{}), B{});
  }
  static OCTET_INLINE B gather_packed(B bytes) { return bytes; }
  static OCTET_INLINE B scatter_packed(B bytes) { return bytes; }
  static OCTET_INLINE B zip_order(B bytes) { return bytes; }

  template <bool kHigh>
  static OCTET_INLINE B zip8(B a, B b) {
    return kHigh ? OCTET_SHUFFLE(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                 : OCTET_SHUFFLE(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  }
  template <bool kHigh>
  static OCTET_INLINE B zip16(B a, B b) {
    return (B)(kHigh ? OCTET_SHUFFLE((W)a, (W)b, 4, 12, 5, 13, 6, 14, 7, 15)
                     : OCTET_SHUFFLE((W)a, (W)b, 0, 8, 1, 9, 2, 10, 3, 11));
  }
  static OCTET_INLINE W load_widened(const uint8_t* from) {
    return (W)zip8<false>(load_part(B{}, from, {0, 8}), B{});
  }
  static OCTET_INLINE B drop_fourth(I pixels) {
    return OCTET_SHUFFLE((B)pixels, B{}, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 16, 16, 16);
  }

  struct Part {
    int64_t first;
    int64_t count;
  };
  static OCTET_INLINE Part part(int64_t first, int64_t count) { return {first, count}; }
  static OCTET_INLINE B load_part(B into, const uint8_t* from, Part part) {
    if (part.count == 16) return Ops<Portable>::load<B>(from);
    uint8_t copy[32];
    Ops<Portable>::store(copy, into);
    Ops<Portable>::copy_short(copy + part.first, from, part.count);
    return Ops<Portable>::load<B>(copy);
  }
  static OCTET_INLINE void store_part(uint8_t* to, B bytes, Part part) {
    if (part.count == 16) return Ops<Portable>::store(to, bytes);
    uint8_t copy[32];
    Ops<Portable>::store(copy, bytes);
    Ops<Portable>::copy_short(to, copy + part.first, part.count);
  }

  struct Table {
    explicit Table(const ByteTable& table) : entries(table.entries) {}

    OCTET_INLINE B operator()(B bytes) const {
      for (int i = 0; i < 16; ++i) bytes[i] = entries[bytes[i]];
      return bytes;
    }

    const uint8_t* entries;
  };

  struct Pieces {
    explicit Pieces(const GatePieces& all) : pieces(&all) {}

    OCTET_INLINE void operator()(const W* index, W* starts, W* rises) const {
      OCTET_EACH (w, 2) {
        W start{}, rise{};
        OCTET_EACH (i, 8) {
          start[i] = pieces->starts[index[w][i]];
          rise[i] = pieces->rises[index[w][i]];
        }
        starts[w] = start;
        rises[w] = rise;
      }
    }

    const GatePieces* pieces;
  };
};

}  // namespace

constinit const Kernels kPortableKernels = make_kernels<Portable>("portable");
constinit const IntegerBlockKernels kPortableBlocks = kBlockKernels<Portable>;

}  // namespace octet::int8
