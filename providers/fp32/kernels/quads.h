#pragma once

// Transposes four columns of a vector's worth of rows, without a shuffle across 128-bit lanes.

#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

// Quad i of a vector belongs at `row(4 * i)`. `zip_quads` is `zip` within each quad.
#if defined(__AVX512F__)

template <typename Row>
OCTET_INLINE Vector load_quads(const Row& row) {
  __m512 x = _mm512_castps128_ps512(_mm_loadu_ps(row(0)));
  x = _mm512_insertf32x4(x, _mm_loadu_ps(row(4)), 1);
  x = _mm512_insertf32x4(x, _mm_loadu_ps(row(8)), 2);
  return _mm512_insertf32x4(x, _mm_loadu_ps(row(12)), 3);
}
OCTET_INLINE void zip_quads(Vector a, Vector b, Vector& low, Vector& high) {
  low = _mm512_unpacklo_ps(a, b);
  high = _mm512_unpackhi_ps(a, b);
}

#elif defined(OCTET_SIMD_AVX2)

template <typename Row>
OCTET_INLINE Vector load_quads(const Row& row) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row(0))), _mm_loadu_ps(row(4)),
                              1);
}
OCTET_INLINE void zip_quads(Vector a, Vector b, Vector& low, Vector& high) {
  low = _mm256_unpacklo_ps(a, b);
  high = _mm256_unpackhi_ps(a, b);
}

#else

template <typename Row>
OCTET_INLINE Vector load_quads(const Row& row) {
  return load(row(0));
}
OCTET_INLINE void zip_quads(Vector a, Vector b, Vector& low, Vector& high) { zip(a, b, low, high); }

#endif

OCTET_INLINE void transpose_quads(Vector (&x)[4]) {
  Vector a, b, c, d;
  zip_quads(x[0], x[2], a, b);
  zip_quads(x[1], x[3], c, d);
  zip_quads(a, c, x[0], x[1]);
  zip_quads(b, d, x[2], x[3]);
}

/// Lane i of `columns[c]` becomes `row(i)[c]`.
template <typename Row>
OCTET_INLINE void load_columns(const Row& row, Vector (&columns)[4]) {
  OCTET_EACH (r, 4) columns[r] = load_quads([&](int i) OCTET_INLINE_LAMBDA { return row(i + r); });
  transpose_quads(columns);
}

/// The reverse. It spoils `columns`.
template <typename Row>
OCTET_INLINE void store_columns(const Row& row, Vector (&columns)[4]) {
  transpose_quads(columns);
  OCTET_EACH (r, 4) {
    float lanes[kLanes];
    columns[r].store_unaligned(lanes);
    OCTET_EACH (i, kLanes / 4) __builtin_memcpy(row(4 * i + r), lanes + 4 * i, 4 * sizeof(float));
  }
}

}  // namespace
}  // namespace octet::fp32
