// The kernels on the compiler's generic 128-bit vectors, which build for any little-endian CPU.

#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_128.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace octet::int8 {
namespace {

struct Portable : Vector128<Portable> {
  static constexpr int kRegisters = 16;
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
    return __builtin_shufflevector(fit(a), fit(b), 0, 2, 4, 6, 8, 10, 12, 14);
  }
  static OCTET_INLINE B narrow_words(W a, W b) {
    const auto fit = [](W x) { return (B)within(x, W{}, W{} + 255); };
    return __builtin_shufflevector(fit(a), fit(b), 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24,
                                   26, 28, 30);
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
  static OCTET_INLINE W load_widened(const uint8_t* from) {
    return (W)zip8<false>(load_part(B{}, from, {0, 8}), B{});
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
