#include "providers/int8/kernels/gemm.h"
#include "providers/int8/kernels/paired.h"
#include "providers/int8/kernels/vector_512.h"

namespace octet::int8 {
namespace {

struct V : Vector512<V> {};
using O = Ops<V>;
using I = V::I;
using U = V::U;
using W = V::W;
using F = V::F;

/// In each 128 bits, the even lanes of `a` and then of `b`; or the odd ones.
template <bool kOdd>
OCTET_INLINE U alternate(U a, U b) {
  return (U)_mm512_shuffle_ps((F)a, (F)b, kOdd ? 0xdd : 0x88);
}

void row_terms(Rows<const int16_t> input, Extent extent, int32_t* terms) {
  for (int64_t first = 0; first < extent.rows; first += kRowTermGroup) {
    const int16_t* rows[kRowTermGroup];
    OCTET_EACH (r, kRowTermGroup)
      rows[r] = input.data + O::min(first + r, extent.rows - 1) * input.stride;
    U twos[4] = {};
    for (int64_t at = 0; at < extent.columns; at += 2 * V::kLanes) {
      const V::Part part = V::part(0, 2 * (extent.columns - at));
      const auto load = [&](int r) OCTET_INLINE_LAMBDA {
        return (U)V::load_part(V::B{}, reinterpret_cast<const uint8_t*>(rows[r] + at), part);
      };
      OCTET_EACH (i, 4) {
        const U a = load(2 * i), b = load(2 * i + 1);
        twos[i] = (U)V::dot_words((I)twos[i], (I)alternate<false>(a, b), (I)alternate<true>(a, b));
      }
    }
    // Each 128 bits of these hold a part of the terms of four rows.
    V::Raw fours[2];
    OCTET_EACH (i, 2) {
      fours[i] = (V::Raw)(alternate<false>(twos[2 * i], twos[2 * i + 1]) +
                          alternate<true>(twos[2 * i], twos[2 * i + 1]));
    }
    const auto halves = (V::Raw)((U)_mm512_shuffle_i32x4(fours[0], fours[1], 0x88) +
                                 (U)_mm512_shuffle_i32x4(fours[0], fours[1], 0xdd));
    const U negated = -(U)_mm512_shuffle_i32x4(halves, halves, 0x88) -
                      (U)_mm512_shuffle_i32x4(halves, halves, 0xdd);
    __builtin_memcpy(terms + first, &negated, kRowTermGroup * sizeof(int32_t));
  }
}

void column_terms(const int16_t* weights, Extent extent, int32_t* terms) {
  const int64_t vectors = (extent.columns + V::kLanes - 1) / V::kLanes;
  for (int64_t v = 0; v < vectors; ++v) {
    const I* step = reinterpret_cast<const I*>(weights) + v;
    I sums{};
    for (int64_t k = 0; k < extent.rows; k += 4, step += 2 * vectors)
      sums = V::dot_words(sums, step[0], step[vectors]);
    O::store(terms + v * V::kLanes, -(U)sums);
  }
}

/// With a third of the sums made plainly, two multipliers and two adders are equally busy.
constexpr bool is_paired(int row, int vector) { return (row + vector) % 3 != 2; }

template <int kRows, int kVectors>
__attribute__((noinline)) const char* multiply_tiles(const PairedArgs& args, int64_t row,
                                                     int64_t tiles, const char* prefetch) {
  const int64_t prefetch_step = 2 * args.prefetch_step;
  const int64_t depth = args.extent.columns;
  for (; tiles > 0; --tiles, row += kRows) {
    const int16_t* inputs[kRows];
    I sums[kRows][kVectors];
    OCTET_EACH (r, kRows) {
      inputs[r] = args.input.data + (row + r) * args.input.stride;
      const auto row_term = static_cast<uint32_t>(args.row_terms[row + r]);
      OCTET_EACH (v, kVectors) {
        sums[r][v] =
            is_paired(r, v) ? (I)(O::load<U>(args.column_terms + v * V::kLanes) + row_term) : I{};
      }
    }
    const auto* weights = reinterpret_cast<const I*>(args.weights);
    int64_t at = 0;
    do {
      I w[2][kVectors];
      OCTET_EACH (i, 2 * kVectors) w[i / kVectors][i % kVectors] = weights[i];
      weights += 2 * kVectors;
      __builtin_prefetch(prefetch, 0, 2);
      __builtin_prefetch(prefetch + kBytes<V>, 0, 2);
      prefetch += prefetch_step;
      OCTET_EACH (r, kRows) {
        const I a0 = I{} + O::load<int32_t>(inputs[r] + at);
        const I a1 = I{} + O::load<int32_t>(inputs[r] + at + 2);
        OCTET_EACH (v, kVectors) {
          I& sum = sums[r][v];
          sum = is_paired(r, v)
                    ? V::dot_words(sum, (I)((W)a0 + (W)w[1][v]), (I)((W)a1 + (W)w[0][v]))
                    : V::dot_words(V::dot_words(sum, a0, w[0][v]), a1, w[1][v]);
        }
      }
      at += 4;
    } while (at < depth);
    const Rows<int32_t> out = args.sums;
    OCTET_EACH (r, kRows) {
      OCTET_EACH (v, kVectors)
        O::store(out.data + (row + r) * out.stride + v * V::kLanes, sums[r][v]);
    }
  }
  return prefetch;
}

template <int kVectors = 4>
void multiply(const PairedArgs& args) {
  if constexpr (kVectors > 1) {
    if (args.columns <= (kVectors - 1) * V::kLanes) return multiply<kVectors - 1>(args);
  }
  constexpr int kTallest = kVectors == 4 ? 5 : kVectors == 3 ? 7 : 8;
  const auto* prefetch = static_cast<const char*>(args.prefetch ? args.prefetch : args.weights);
  in_even_tiles<kTallest>(args.extent.rows,
                          [&]<int kRows>(int64_t row, int64_t tiles) OCTET_INLINE_LAMBDA {
                            prefetch = multiply_tiles<kRows, kVectors>(args, row, tiles, prefetch);
                          });
}

}  // namespace

constinit const PairedKernels kAvx512VnniPaired = {row_terms, column_terms, multiply<>};

}  // namespace octet::int8
