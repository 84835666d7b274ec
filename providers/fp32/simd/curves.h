#pragma once

// Elementwise functions. The transcendental ones are good to a few parts in ten million, pass NaN
// through and reach their limits exactly.

#include "providers/fp32/simd/vector.h"

namespace octet::fp32 {
namespace {

using xsimd::fma;

constexpr int kMantissaBits = 23;
/// ln 2 in two parts; the first is short enough that its products with exponents are exact.
constexpr float kLn2High = 0.693359375f;
constexpr float kLn2Low = -2.12194440e-4f;

/// The polynomial with these coefficients, the constant one first.
template <typename... Rest>
OCTET_INLINE Vector polynomial(Vector x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Vector(constant);
  } else {
    return fma(polynomial(x, rest...), x, Vector(constant));
  }
}

/// e^x as 2^exponent * (1 + fraction).
struct Exponential {
  Integers exponent;
  Vector fraction;
};

OCTET_INLINE Exponential split_exponential(Vector x) {
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  const Vector rounder(0x1.8p23f);
  const Vector shifted = fma(x, Vector(1.44269504f), rounder);
  const Vector n = shifted - rounder;
  const Vector r = fma(n, Vector(-kLn2Low), fma(n, Vector(-kLn2High), x));
  return {reinterpret<Integers>(shifted) - reinterpret<Integers>(rounder),
          r * polynomial(r, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720)};
}

OCTET_INLINE Vector power_of_two(Integers exponent) {
  return reinterpret<Vector>((exponent + Integers(127)) << kMantissaBits);
}

OCTET_INLINE Vector exponential(Vector x) {
  const Exponential e = split_exponential(clamp(x, Vector(-104.f), Vector(89.f)));
  // Two factors, so that the product overflows and underflows where e^x does.
  const Integers half = e.exponent >> 1;
  const Vector first = power_of_two(half);
  return fma(e.fraction, first, first) * power_of_two(e.exponent - half);
}

/// e^x - 1, for x up to 88.
OCTET_INLINE Vector exponential_minus_one(Vector x) {
  const Exponential e = split_exponential(at_least(x, Vector(-20.f)));
  const Vector power = power_of_two(e.exponent);
  return fma(e.fraction, power, power - Vector(1.f));
}

OCTET_INLINE Vector sigmoid(Vector x) {
  // At the upper bound the exponent is 128, so the denominator is infinite.
  const Exponential e = split_exponential(clamp(-x, Vector(-20.f), Vector(89.f)));
  return Vector(1.f) / fma(e.fraction + Vector(1.f), power_of_two(e.exponent), Vector(1.f));
}

OCTET_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector e = exponential_minus_one(at_most(x + x, Vector(20.f)));
  return e / (e + Vector(2.f));
}

OCTET_INLINE Vector error_function(Vector x) {
  // A minimax fit of atanh(erf(x)) / x, weighted for the relative error of erf.
  x = clamp(x, Vector(-4.f), Vector(4.f));
  return hyperbolic_tangent(x * polynomial(x * x, 1.12837927f, 0.102769055f, -1.91826577e-4f,
                                           -6.197899e-4f, 8.76400011e-5f, -5.6690511e-6f,
                                           1.41895107e-7f));
}

/// 2 atanh(s), which is ln((1 + s) / (1 - s)), for |s| up to 1/3.
OCTET_INLINE Vector twice_atanh(Vector s) {
  return s * polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9, 2.f / 11, 2.f / 13);
}

OCTET_INLINE Vector logarithm(Vector x) {
  // x = 2^n * m, with m between the square roots of 1/2 and 2.
  const Integers bits = reinterpret<Integers>(x);
  const Integers exponent = (bits - reinterpret<Integers>(Vector(0.70710678f))) >> kMantissaBits;
  const Vector m = reinterpret<Vector>(bits - (exponent << kMantissaBits));
  const Vector n = xsimd::to_float(exponent);
  const Vector fraction = twice_atanh((m - Vector(1.f)) / (m + Vector(1.f)));
  const Vector finite = fma(n, Vector(kLn2High), fma(n, Vector(kLn2Low), fraction));
  const Vector positive = xsimd::select(x < Vector(kInfinity), finite, x);
  const Vector others =
      xsimd::select(x == Vector(0.f), Vector(-kInfinity), Vector(__builtin_nanf("")));
  return xsimd::select(x > Vector(0.f), positive, others);
}

OCTET_INLINE Vector softplus(Vector x) {
  const Vector e = exponential(-xsimd::abs(x));
  return at_least(x, Vector(0.f)) + twice_atanh(e / (e + Vector(2.f)));
}

OCTET_INLINE Vector leak(Vector x, Vector slope) {
  return xsimd::select(x < Vector(0.f), x * slope, x);
}

}  // namespace
}  // namespace octet::fp32
