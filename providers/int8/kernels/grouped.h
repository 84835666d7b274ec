#pragma once

// Convolution with small groups, where a broadcast would feed only a few lanes.
//
// A vector of input channels is used whole. Each lane owns as many output channels as it holds
// inputs, one in each accumulator, and meets the other lanes of its group by permutation.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// Stores the first `4 / V::kDepth` pixels of `sums`, which fill one vector of bytes.
template <typename V>
OCTET_INLINE void write_grouped(const GemmArgs& args, const typename V::I (*sums)[V::kDepth],
                                int64_t row) {
  using O = Ops<V>;
  using F = typename V::F;
  constexpr int kDepth = V::kDepth;
  constexpr uint8_t kFourByFour[16] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  constexpr uint8_t kTwiceTwoByFour[16] = {0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15};
  F scaled[4];
  OCTET_UNROLL
  for (int i = 0; i < 4; ++i) {
    scaled[i] = O::to_float(sums[i / kDepth][i % kDepth]) *
                O::template load<F>(args.output.multipliers + i % kDepth * V::kLanes);
  }
  auto bytes = V::shuffle_128(Rounder<V>(args.output.rounding)(scaled),
                              V::repeat_128(kDepth == 4 ? kFourByFour : kTwiceTwoByFour));
  if (kDepth == 2) bytes = V::zip_order(bytes);
  OCTET_UNROLL
  for (int i = 0; i < 4 / kDepth; ++i) {
    const int64_t at = O::min(row + i, args.rows - 1) * args.output.stride;
    V::store_part(static_cast<uint8_t*>(args.output.data) + at, bytes,
                  V::part(i * kDepth * V::kLanes, args.columns));
  }
}

template <typename V>
void grouped_gemm(const GemmArgs& shared, int group_lanes) {
  using O = Ops<V>;
  using I = typename V::I;
  constexpr int kDepth = V::kDepth;
  constexpr int kRows = V::kLanes == 16 ? 6 : 8 / kDepth;
  constexpr int32_t kLaneNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const GemmArgs args = shared;
  // The last tile repeats its last pixel.
  for (int64_t row = 0; row < args.rows; row += kRows) {
    const uint8_t* pixels[kRows];
    I sums[kRows][kDepth];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int32_t origin = args.origins[O::min(row + r, args.rows - 1)];
      pixels[r] = args.input + (origin - args.origin_base) * args.pixel_bytes;
      OCTET_UNROLL
      for (int v = 0; v < kDepth; ++v) sums[r][v] = O::template load<I>(args.bias + v * V::kLanes);
    }
    const auto* weights = static_cast<const I*>(args.weights);
    for (int partner = 0; partner < group_lanes; ++partner) {
      const I order = O::template load<I>(kLaneNumbers) ^ partner;
      const DepthRun* tap = args.runs;
      do {
        I columns[kDepth];
        OCTET_UNROLL
        for (int v = 0; v < kDepth; ++v) columns[v] = weights[v];
        weights += kDepth;
        OCTET_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const I inputs =
              (I)V::permute(O::template load<typename V::B>(pixels[r] + tap->begin), order);
          OCTET_UNROLL
          for (int v = 0; v < kDepth; ++v) {
            sums[r][v] = O::template dot<kDepth>(sums[r][v], inputs, columns[v]);
          }
        }
      } while (++tap != args.runs + args.run_count);
    }
    OCTET_UNROLL
    for (int r = 0; r < kRows; r += 4 / kDepth) write_grouped<V>(args, sums + r, row + r);
  }
}

/// Vectors of 128 bits gain nothing from it.
template <typename V>
constexpr auto grouped_gemm_or_null() -> void (*)(const GemmArgs&, int) {
  if constexpr (V::kLanes > 4) return grouped_gemm<V>;
  return nullptr;
}

}  // namespace octet::int8
