#pragma once

// Resizing along the innermost axis, where neighbouring outputs read neighbouring numbers.

#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

/// window[offsets[i]] in lane i. Offsets are below both `available` and two vectors.
OCTET_INLINE Vector pick(const float* window, [[maybe_unused]] int64_t available,
                         const int32_t* offsets) {
#if defined(__AVX512F__) || defined(OCTET_SIMD_AVX2)
  const Vector low = Lanes(lesser(available, kLanes)).load(window);
  const Vector high =
      available > kLanes ? Lanes(lesser(available - kLanes, kLanes)).load(window + kLanes) : low;
  const Integers lanes = Integers::load_unaligned(offsets);
#ifdef __AVX512F__
  return _mm512_permutex2var_ps(low, lanes, high);
#else
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, lanes),
                          _mm256_permutevar8x32_ps(high, lanes),
                          _mm256_castsi256_ps(_mm256_slli_epi32(lanes, 28)));
#endif
#else
  return {window[offsets[0]], window[offsets[1]], window[offsets[2]], window[offsets[3]]};
#endif
}

inline void resample(const Resampling& job, const float* in, int64_t count, float* out) {
  const Resampling how = job;  // A copy, which the stores cannot alias.
  int64_t group = 0;
  for_each_vector(count, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
    Vector sum(0.f);
    for (int64_t t = 0; t < how.taps; ++t, ++group) {
      const int64_t start = how.starts[group];
      const Vector x = pick(in + start, how.input - start, how.offsets + group * kLanes);
      sum = how.taps == 1 ? x : fma(x, load(how.weights + group * kLanes), sum);
    }
    lanes.store(out + i, sum);
  });
}

}  // namespace
}  // namespace octet::fp32
