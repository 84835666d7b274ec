#pragma once

// Several vectors that go through the same steps together. A transcendental function is one long
// chain of dependent instructions, longer than a processor looks ahead; a bundle interleaves a few.

#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

inline constexpr int kBundleSize = 4;

/// The members are no array, because g++ 12 would keep that in memory.
struct Bundle {
  Vector a, b, c, d;

  OCTET_INLINE Bundle(Vector a, Vector b, Vector c, Vector d) : a(a), b(b), c(c), d(d) {}
  OCTET_INLINE explicit Bundle(float x) : a(x), b(x), c(x), d(x) {}
};

template <typename Function, typename... Bundles>
OCTET_INLINE Bundle each(const Function& function, const Bundles&... bundles) {
  return {function(bundles.a...), function(bundles.b...), function(bundles.c...),
          function(bundles.d...)};
}

OCTET_INLINE Bundle operator+(const Bundle& a, const Bundle& b) {
  return each([](Vector x, Vector y) { return x + y; }, a, b);
}
OCTET_INLINE Bundle operator-(const Bundle& a, const Bundle& b) {
  return each([](Vector x, Vector y) { return x - y; }, a, b);
}
OCTET_INLINE Bundle operator*(const Bundle& a, const Bundle& b) {
  return each([](Vector x, Vector y) { return x * y; }, a, b);
}
OCTET_INLINE Bundle divide(const Bundle& a, const Bundle& b) {
  return each([](Vector x, Vector y) { return divide(x, y); }, a, b);
}
OCTET_INLINE Bundle fma(const Bundle& a, const Bundle& b, const Bundle& c) {
  return each([](Vector x, Vector y, Vector z) { return fma(x, y, z); }, a, b, c);
}
OCTET_INLINE Bundle at_least(const Bundle& a, const Bundle& low) {
  return each([](Vector x, Vector y) { return at_least(x, y); }, a, low);
}
OCTET_INLINE Bundle at_most(const Bundle& a, const Bundle& high) {
  return each([](Vector x, Vector y) { return at_most(x, y); }, a, high);
}

}  // namespace
}  // namespace octet::fp32
