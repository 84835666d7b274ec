#pragma once

// Elementwise functions. The transcendental ones are good to a few parts in ten million, pass NaN
// through and reach their limits exactly. `V` is a `Vector` or a `Bundle`.

#include "providers/fp32/kernels/bundle.h"

namespace octet::fp32 {
namespace {

inline constexpr int kMantissaBits = 23;
/// ln 2 in two parts; the first is short enough that its products with exponents are exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;

/// Adding this rounds to an integer, and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23f;

/// The polynomial with these coefficients, the constant one first.
template <typename V, typename... Rest>
OCTET_INLINE V polynomial(const V& x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return V(constant);
  } else {
    return fma(polynomial(x, rest...), x, V(constant));
  }
}

/// 2^n for a whole n from -127 to 128, given n + `kRounder`. The ends give 0 and infinity.
OCTET_INLINE Vector power_of_two(Vector shifted) {
  return reinterpret<Vector>((reinterpret<Integers>(shifted) + Integers(127)) << kMantissaBits);
}
OCTET_INLINE Bundle power_of_two(const Bundle& shifted) {
  return each([](Vector x) { return power_of_two(x); }, shifted);
}

/// e^x as 2^n * (1 + fraction).
template <typename V>
struct Exponential {
  V shifted;  ///< n + `kRounder`.
  V fraction;
};

template <typename V>
OCTET_INLINE Exponential<V> split_exponential(const V& x) {
  const V shifted = fma(x, V(1.44269504f), V(kRounder));
  const V n = shifted - V(kRounder);
  const V r = fma(n, V(-kLn2Low), fma(n, V(-kLn2High), x));
  return {shifted, r * polynomial(r, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720)};
}

template <typename V>
OCTET_INLINE V exponential(const V& x) {
  const Exponential<V> e = split_exponential(clamp(x, V(-104.f), V(89.f)));
  // Two factors, so that the product overflows and underflows where e^x does.
  const V half = fma(e.shifted, V(0.5f), V(kRounder / 2));
  const V first = power_of_two(half);
  return fma(e.fraction, first, first) * power_of_two(e.shifted - half + V(kRounder));
}

/// e^x for x up to 0. Results too small to be normal numbers are 0.
template <typename V>
OCTET_INLINE V exponential_of_negative(const V& x) {
  const Exponential<V> e = split_exponential(at_least(x, V(-88.f)));
  const V power = power_of_two(e.shifted);
  return fma(e.fraction, power, power);
}

/// e^x - 1, for x up to 88.
template <typename V>
OCTET_INLINE V exponential_minus_one(const V& x) {
  const Exponential<V> e = split_exponential(at_least(x, V(-20.f)));
  const V power = power_of_two(e.shifted);
  return fma(e.fraction, power, power - V(1.f));
}

template <typename V>
OCTET_INLINE V sigmoid(const V& x) {
  // At the upper bound the exponent is 128, so the denominator is infinite.
  const Exponential<V> e = split_exponential(clamp(V(0.f) - x, V(-20.f), V(89.f)));
  return divide(V(1.f), fma(e.fraction + V(1.f), power_of_two(e.shifted), V(1.f)));
}

/// x sigmoid(slope x) for a positive slope, in two thirds of the operations. `exponent` is
/// -slope / ln 2, and `reach` is 128 over its size. Far below 0, where the result all but vanishes,
/// its relative error grows to 1e-5.
template <typename V>
OCTET_INLINE V swish(const V& x, const V& exponent, const V& reach) {
  const V bounded = clamp(x, V(0.f) - reach, reach * V(0.25f));
  const V shifted = fma(bounded, exponent, V(kRounder));
  const V r = fma(bounded, exponent, V(kRounder) - shifted);
  // A minimax fit of 2^r from -1/2 to 1/2.
  const V rest =
      polynomial(r, 1.f, 0.693146978f, 0.240222421f, 0.0555073374f, 0.00967151281f, 0.00132647272f);
  return divide(x, fma(rest, power_of_two(shifted), V(1.f)));
}

template <typename V>
OCTET_INLINE V hyperbolic_tangent(const V& x) {
  const V e = exponential_minus_one(at_most(x + x, V(20.f)));
  return divide(e, e + V(2.f));
}

template <typename V>
OCTET_INLINE V error_function(const V& argument) {
  // A minimax fit of atanh(erf(x)) / x, weighted for the relative error of erf.
  const V x = clamp(argument, V(-4.f), V(4.f));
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
  const Vector fraction = twice_atanh(divide(m - Vector(1.f), m + Vector(1.f)));
  const Vector finite = fma(n, Vector(kLn2High), fma(n, Vector(kLn2Low), fraction));
  const Vector positive = xsimd::select(x < Vector(kInfinity), finite, x);
  const Vector others =
      xsimd::select(x == Vector(0.f), Vector(-kInfinity), Vector(__builtin_nanf("")));
  return xsimd::select(x > Vector(0.f), positive, others);
}

OCTET_INLINE Vector softplus(Vector x) {
  const Vector e = exponential(-xsimd::abs(x));
  return at_least(x, Vector(0.f)) + twice_atanh(divide(e, e + Vector(2.f)));
}

/// tanh(ln(1 + e^x)), which is n / (n + 2) for n = e^x (e^x + 2).
template <typename V>
OCTET_INLINE V tanh_of_softplus(const V& x) {
  const V e = exponential(at_most(x, V(20.f)));
  const V n = e * (e + V(2.f));
  return divide(n, n + V(2.f));
}

/// To the nearest whole number, ties to even. A zero keeps the sign of x.
OCTET_INLINE Vector round_to_even(Vector x) {
  const Vector size = xsimd::abs(x), whole_from(0x1p23f);
  return xsimd::copysign(xsimd::select(size < whole_from, size + whole_from - whole_from, size), x);
}

OCTET_INLINE Vector round_down(Vector x) {
  const Vector nearest = round_to_even(x);
  return xsimd::select(nearest > x, nearest - Vector(1.f), nearest);
}

OCTET_INLINE Vector leak(Vector x, Vector slope) {
  return xsimd::select(x < Vector(0.f), x * slope, x);
}

}  // namespace
}  // namespace octet::fp32
