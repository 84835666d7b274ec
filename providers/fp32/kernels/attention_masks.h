#pragma once

// Merges the masks of some queries over a chunk of keys, and finds how much work they spare.

#include "providers/fp32/kernels/attention_jobs.h"
#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

/// A bias this low absorbs any sane score, so it takes the score's place.
inline constexpr float kAbsorbing = -1e30f;
/// Beside a score above this, an absorbed one has no weight.
inline constexpr float kSane = -1e29f;
/// A bias this low most likely leaves no weight, but only the scores can tell.
inline constexpr float kFaint = -1e3f;

OCTET_INLINE Vector biased(Vector score, Vector bias) {
  return xsimd::select(bias <= Vector(kAbsorbing), bias, score + bias);
}
OCTET_INLINE Vector kept(Vector score, Vector keep) {
  return xsimd::select(keep == Vector(0.f), keep, score);
}

/// Up to a vector of booleans as floats, and then zeros.
OCTET_INLINE Vector load_booleans(const uint8_t* from, int64_t count) {
  uint8_t last[kLanes] = {};
  if (count < kLanes) {
    for (int64_t i = 0; i < count; ++i) last[i] = from[i];
    from = last;
  }
#if defined(__AVX512F__)
  return _mm512_cvtepi32_ps(
      _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(OCTET_SIMD_AVX2)
  return _mm256_cvtepi32_ps(
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  return xsimd::to_float(Integers{from[0], from[1], from[2], from[3]});
#endif
}

/// A score becomes `biased(kept(score, keep), bias)`.
struct Cover {
  int64_t keys = 0;       ///< Of the chunk. Later ones have no weight for any of the queries.
  bool clear = true;      ///< It changes no score, and `rows` mean nothing.
  bool faint = false;     ///< No bias is above `kFaint`.
  bool replaces = false;  ///< Otherwise there is no `keep`.
  bool uniform = true;    ///< All the queries have the first row.
  /// For each query, `kKeyChunk` biases and then as many keeps.
  const float* rows[kWidestStrip];
};

inline void merge_masks(const AttentionJob& job, const Query& query, int64_t first, int64_t keys,
                        bool replaces, float* row) {
  using Kind = MaskRule::Kind;
  const int64_t seen = lesser(query.keys - first, keys);
  const Vector zero(0.f), hidden(-kInfinity);
  for (int64_t i = 0; i < keys; i += kLanes) {
    const int64_t count = greater(lesser(seen - i, kLanes), 0);
    const Lanes lanes(count);
    Vector bias = zero, keep(1.f);
    for (int m = 0; m < job.mask_count && count > 0; ++m) {
      const MaskRule& rule = job.masks[m];
      const Vector if_true(rule.if_true), if_false(rule.if_false);
      if (rule.kind == Kind::AddsFloat) {
        bias += lanes.load(static_cast<const float*>(query.masks[m]) + first + i) * if_true;
        continue;
      }
      const auto off =
          load_booleans(static_cast<const uint8_t*>(query.masks[m]) + first + i, count) == zero;
      if (rule.kind == Kind::AddsChoice) {
        bias += xsimd::select(off, if_false, if_true);
      } else if (rule.kind == Kind::ReplacesIfTrue) {
        bias = xsimd::select(off, bias, if_true);
        keep = xsimd::select(off, keep, zero);
      } else {
        bias = xsimd::select(off, if_false, bias);
        keep = xsimd::select(off, zero, keep);
      }
    }
    lanes.keep(bias, hidden).store_unaligned(row + i);
    if (replaces) keep.store_unaligned(row + kKeyChunk + i);
  }
}

/// For the chunk that starts at key `first`. `peaks` are the queries' highest scores so far, and
/// `planes` has room for their rows.
inline void find_cover(const AttentionJob& job, const Query* queries, int64_t count, int64_t first,
                       const float* peaks, float* planes, Cover& cover) {
  int64_t fewest = queries[0].keys, most = fewest;
  for (int64_t r = 1; r < count; ++r) {
    fewest = lesser(fewest, queries[r].keys);
    most = greater(most, queries[r].keys);
  }
  const int64_t keys = cover.keys = greater(lesser(most - first, kKeyChunk), 0);
  cover.clear = cover.uniform = true;
  cover.faint = cover.replaces = false;
  if (keys == 0 || (job.mask_count == 0 && first + keys <= fewest)) return;
  for (int m = 0; m < job.mask_count; ++m)
    cover.replaces |= job.masks[m].kind >= MaskRule::Kind::ReplacesIfTrue;

  float* end = planes;
  bool sane = true;
  for (int64_t r = 0; r < count; ++r) {
    bool repeats =
        r > 0 && lesser(queries[r].keys, first + keys) == lesser(queries[r - 1].keys, first + keys);
    for (int m = 0; m < job.mask_count && repeats; ++m)
      repeats = queries[r].masks[m] == queries[r - 1].masks[m];
    if (!repeats) {
      merge_masks(job, queries[r], first, keys, cover.replaces, end);
      end += 2 * kKeyChunk;
    }
    cover.rows[r] = end - 2 * kKeyChunk;
    sane &= peaks[r] > kSane || cover.rows[r][0] > kSane;
  }
  cover.uniform = end == planes + 2 * kKeyChunk;

  const auto all_rows = [&](int64_t i, const auto& test) OCTET_INLINE_LAMBDA {
    for (const float* row = planes; row != end; row += 2 * kKeyChunk) {
      if (!xsimd::all(test(load(row + i)))) return false;
    }
    return true;
  };
  const Vector weightless(sane ? kAbsorbing : -kInfinity), zero(0.f);
  int64_t last = (keys - 1) / kLanes * kLanes;
  while (last >= 0 && all_rows(last, [&](Vector x) { return x <= weightless; })) last -= kLanes;
  cover.keys = lesser(keys, last + kLanes);
  cover.faint = true;
  for (int64_t i = 0; i < cover.keys && (cover.clear || cover.faint); i += kLanes) {
    const Lanes lanes = lanes_at(i, cover.keys);
    cover.faint = cover.faint && all_rows(i, [](Vector x) { return x <= Vector(kFaint); });
    cover.clear = cover.clear &&
                  all_rows(i, [&](Vector x) { return lanes.keep(x, zero) == zero; }) &&
                  (!cover.replaces || all_rows(kKeyChunk + i, [&](Vector x) {
                    return lanes.keep(x, Vector(1.f)) == Vector(1.f);
                  }));
  }
}

}  // namespace
}  // namespace octet::fp32
