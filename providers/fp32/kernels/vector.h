#pragma once

// The vector type of the including file's instruction set, and the few operations that xsimd lacks
// or has changed between versions. Everything under kernels/ has internal linkage and uses no
// standard-library template, so the linker cannot hand one instruction set's code to another.

#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "providers/fp32/kernels/routines.h"
#include "providers/simd/compiler.h"
#ifdef OCTET_EMULATE_FMA
#include "providers/fp32/kernels/fused_sse2.h"
#endif

namespace octet::fp32 {
namespace {

#if defined(__AVX512F__)
using Arch = xsimd::avx512f;
#elif defined(__AVX2__) && defined(__FMA__)
#define OCTET_SIMD_AVX2
using Arch = xsimd::fma3<xsimd::avx2>;
#elif defined(__SSE2__)
using Arch = xsimd::sse2;
#else
using Arch = xsimd::default_arch;
#endif

using Vector = xsimd::batch<float, Arch>;
using Integers = xsimd::batch<int32_t, Arch>;
inline constexpr int64_t kLanes = Vector::size;
#if defined(__AVX512F__) || defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = 16;
#endif

constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

template <typename To, typename From>
OCTET_INLINE To reinterpret(From from) {
  return To(reinterpret_cast<typename To::register_type>(from.data));
}

OCTET_INLINE Vector load(const float* from) { return Vector::load_unaligned(from); }

/// a * b + c, rounded once where the instruction set can. xsimd 8 does not fuse it on AVX-512.
OCTET_INLINE Vector fma(Vector a, Vector b, Vector c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(OCTET_EMULATE_FMA) && !defined(OCTET_SIMD_AVX2)
  return fused_multiply_add(a, b, c);
#else
  return xsimd::fma(a, b, c);
#endif
}

/// The same with one number for every lane. Arm can use it where it was loaded.
OCTET_INLINE Vector fma(float a, Vector b, Vector c) {
#if defined(__aarch64__)
  asm("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c.data) : "w"(b.data), "w"(a));
  return c;
#else
  return fma(Vector(a), b, c);
#endif
}

/// Rounds as `fma` does.
OCTET_INLINE float fma_of_numbers(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return fma(Vector(a), Vector(b), Vector(c)).data[0];
#endif
}

// Correctly rounded. On Arm, xsimd's `/` and `sqrt` only refine an estimate.
#if defined(__aarch64__)
OCTET_INLINE Vector divide(Vector a, Vector b) { return vdivq_f32(a, b); }
OCTET_INLINE Vector square_root(Vector x) { return vsqrtq_f32(x); }
#else
OCTET_INLINE Vector divide(Vector a, Vector b) { return a / b; }
OCTET_INLINE Vector square_root(Vector x) { return xsimd::sqrt(x); }
#endif

// `at_least` and `at_most` keep a NaN in x. `zip` alternates the lanes of a and b across the whole
// vector.
#if defined(__AVX512F__)

OCTET_INLINE Vector at_least(Vector x, Vector low) { return _mm512_max_ps(low, x); }
OCTET_INLINE Vector at_most(Vector x, Vector high) { return _mm512_min_ps(high, x); }

OCTET_INLINE void zip(Vector a, Vector b, Vector& low, Vector& high) {
  const __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  low = _mm512_permutex2var_ps(a, first, b);
  high = _mm512_permutex2var_ps(a, _mm512_add_epi32(first, _mm512_set1_epi32(8)), b);
}

/// The first `count` lanes of a vector, from 0 to all. The others load as 0.
class Lanes {
 public:
  OCTET_INLINE explicit Lanes(int64_t count) : mask_(static_cast<__mmask16>((1u << count) - 1)) {}
  OCTET_INLINE Vector load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  OCTET_INLINE void store(float* to, Vector x) const { _mm512_mask_storeu_ps(to, mask_, x); }
  OCTET_INLINE Vector keep(Vector x, Vector others) const {
    return _mm512_mask_blend_ps(mask_, others, x);
  }

 private:
  __mmask16 mask_;
};

#elif defined(OCTET_SIMD_AVX2)

OCTET_INLINE Vector at_least(Vector x, Vector low) { return _mm256_max_ps(low, x); }
OCTET_INLINE Vector at_most(Vector x, Vector high) { return _mm256_min_ps(high, x); }

OCTET_INLINE void zip(Vector a, Vector b, Vector& low, Vector& high) {
  const __m256 first = _mm256_unpacklo_ps(a, b);
  const __m256 second = _mm256_unpackhi_ps(a, b);
  low = _mm256_permute2f128_ps(first, second, 0x20);
  high = _mm256_permute2f128_ps(first, second, 0x31);
}

class Lanes {
 public:
  OCTET_INLINE explicit Lanes(int64_t count)
      : mask_(_mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                 _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))),
        whole_(count == kLanes) {}
  OCTET_INLINE Vector load(const float* from) const { return _mm256_maskload_ps(from, mask_); }
  OCTET_INLINE void store(float* to, Vector x) const {
    // Masked stores are slow on AMD processors.
    whole_ ? _mm256_storeu_ps(to, x) : _mm256_maskstore_ps(to, mask_, x);
  }
  OCTET_INLINE Vector keep(Vector x, Vector others) const {
    return _mm256_blendv_ps(others, x, _mm256_castsi256_ps(mask_));
  }

 private:
  __m256i mask_;
  bool whole_;
};

#else

#if defined(__SSE2__)
OCTET_INLINE Vector at_least(Vector x, Vector low) { return _mm_max_ps(low, x); }
OCTET_INLINE Vector at_most(Vector x, Vector high) { return _mm_min_ps(high, x); }
#else
OCTET_INLINE Vector at_least(Vector x, Vector low) { return xsimd::select(x < low, low, x); }
OCTET_INLINE Vector at_most(Vector x, Vector high) { return xsimd::select(x > high, high, x); }
#endif

OCTET_INLINE void zip(Vector a, Vector b, Vector& low, Vector& high) {
  low = xsimd::zip_lo(a, b);
  high = xsimd::zip_hi(a, b);
}

class Lanes {
 public:
  OCTET_INLINE explicit Lanes(int64_t count) : count_(count) {}
  OCTET_INLINE Vector load(const float* from) const {
    return count_ == kLanes ? Vector::load_unaligned(from) : load_some(from, count_);
  }
  OCTET_INLINE void store(float* to, Vector x) const {
    count_ == kLanes ? x.store_unaligned(to) : store_some(to, x, count_);
  }
  OCTET_INLINE Vector keep(Vector x, Vector others) const {
    static_assert(kLanes == 4);
    return xsimd::select(Vector{0.f, 1.f, 2.f, 3.f} < Vector(static_cast<float>(count_)), x,
                         others);
  }

 private:
  __attribute__((noinline)) static Vector load_some(const float* from, int64_t count) {
    return {count > 0 ? from[0] : 0.f, count > 1 ? from[1] : 0.f, count > 2 ? from[2] : 0.f, 0.f};
  }
  __attribute__((noinline)) static void store_some(float* to, Vector x, int64_t count) {
    float lanes[kLanes];
    x.store_unaligned(lanes);
    for (int64_t i = 0; i < kLanes - 1; ++i) {
      if (i < count) to[i] = lanes[i];
    }
  }

  int64_t count_;
};

#endif

/// `Lanes` for a whole vector, known at compile time.
struct AllLanes {
  OCTET_INLINE Vector load(const float* from) const { return Vector::load_unaligned(from); }
  OCTET_INLINE void store(float* to, Vector x) const { x.store_unaligned(to); }
  OCTET_INLINE Vector keep(Vector x, Vector /*others*/) const { return x; }
};

/// The lanes of the vector that starts at element `i` of `count`.
OCTET_INLINE Lanes lanes_at(int64_t i, int64_t count) { return Lanes(lesser(count - i, kLanes)); }

/// Calls `body(i, lanes)` for each vector of `count` elements. The body is compiled twice, so long
/// ones use `lanes_at` instead.
template <typename Body>
OCTET_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, AllLanes{});
  if (i < count) body(i, Lanes(count - i));
}

template <typename V>
OCTET_INLINE V clamp(const V& x, const V& low, const V& high) {
  return at_most(at_least(x, low), high);
}

/// Calls `body(limit)` for each bound that is finite, where `limit(x)` applies it in place. These
/// operations share the multipliers' ports, so they are worth skipping.
template <typename Body>
OCTET_INLINE void for_each_bound(Bounds bounds, const Body& body) {
  if (bounds.low != -kInfinity)
    body([low = Vector(bounds.low)](Vector& x) OCTET_INLINE_LAMBDA { x = at_least(x, low); });
  if (bounds.high != kInfinity)
    body([high = Vector(bounds.high)](Vector& x) OCTET_INLINE_LAMBDA { x = at_most(x, high); });
}

/// Merges a vector's upper half into its lower until one lane is left, and gives that in all.
template <typename Merge>
OCTET_INLINE Vector fold_lanes(Vector x, const Merge& merge) {
  OCTET_UNROLL
  for (int64_t width = kLanes; width > 1; width /= 2) {
    Vector low, high;
    zip(x, x, low, high);
    x = merge(low, high);
  }
  return x;
}

}  // namespace
}  // namespace octet::fp32
