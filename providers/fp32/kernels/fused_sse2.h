#pragma once

// A fused multiply-add for x86 CPUs that have none, with the hardware's result bit for bit.
//
// A product of floats is exact as a double. Adding to it and narrowing rounds twice, which differs
// from rounding once only if the first rounding lands exactly between two floats.

#include <emmintrin.h>

#include <cstdint>

namespace octet::fp32 {
namespace {

/// The bits of a double that narrowing drops, and their value halfway between two floats.
inline constexpr int32_t kDroppedBits = (1 << 29) - 1;
inline constexpr int32_t kHalfway = 1 << 28;

__attribute__((noinline)) inline __m128 fused_near_ties(__m128 a, __m128 b, __m128 c) {
  for (int i = 0; i < 4; ++i) {
    const double product = double{a[i]} * b[i];
    const double sum = product + c[i];
    const double taken = sum - product;
    const double lost = (product - (sum - taken)) + (c[i] - taken);
    auto bits = __builtin_bit_cast(int64_t, sum);
    if ((bits & kDroppedBits) == kHalfway && lost != 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
    c[i] = static_cast<float>(__builtin_bit_cast(double, bits));
  }
  return c;
}

/// Inlined at every use, it would add a quarter of a megabyte to the library.
__attribute__((noinline)) inline __m128 fused_multiply_add(__m128 a, __m128 b, __m128 c) {
  const auto upper = [](__m128 x) { return _mm_cvtps_pd(_mm_movehl_ps(x, x)); };
  const __m128d low = _mm_cvtps_pd(a) * _mm_cvtps_pd(b) + _mm_cvtps_pd(c);
  const __m128d high = upper(a) * upper(b) + upper(c);
  const __m128 ends = _mm_shuffle_ps(_mm_castpd_ps(low), _mm_castpd_ps(high), 0x88);
  const __m128i dropped = _mm_and_si128(_mm_castps_si128(ends), _mm_set1_epi32(kDroppedBits));
  if (_mm_movemask_epi8(_mm_cmpeq_epi32(dropped, _mm_set1_epi32(kHalfway))) != 0) {
    return fused_near_ties(a, b, c);
  }
  return _mm_movelh_ps(_mm_cvtpd_ps(low), _mm_cvtpd_ps(high));
}

}  // namespace
}  // namespace octet::fp32
