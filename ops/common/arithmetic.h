#pragma once

// Arithmetic on the wide types of `elements.h`. Integers wrap, and NaN wins a minimum or maximum.

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace octet {

/// The type in which sums and products of `Wide` cannot overflow into undefined behaviour.
template <typename Wide>
using Wrapping = std::conditional_t<std::is_integral_v<Wide>, uint64_t, Wide>;

struct Plus {
  template <typename T>
  T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
  }
};

struct Minus {
  template <typename T>
  T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
  }
};

struct Times {
  template <typename T>
  T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
  }
};

struct Larger {
  template <typename T>
  T operator()(T a, T b) const {
    return b > a || std::isnan(b) ? b : a;
  }
};

struct Smaller {
  template <typename T>
  T operator()(T a, T b) const {
    return b < a || std::isnan(b) ? b : a;
  }
};

}  // namespace octet
