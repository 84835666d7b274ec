#ifdef __x86_64__

#include <doctest/doctest.h>

#include <cmath>
#include <random>

#include "providers/fp32/kernels/fused_sse2.h"

namespace octet::fp32 {

TEST_CASE("the emulated multiply-add rounds once, even next to a tie") {
  std::mt19937 random(0);
  const auto sign = [&] { return random() % 2 ? 1.F : -1.F; };
  const auto any = [&] { return sign() * std::uniform_real_distribution<float>(1, 2)(random); };
  int wrong = 0;
  int rounded_twice = 0;
  for (int round = 0; round < 4000; ++round) {
    __m128 a{}, b{}, c{};
    for (int i = 0; i < 4; ++i) {
      // (1 + e)(1 - e) / 2^24 is half of c's last place, or less by far too little for a double.
      const float e = std::ldexp(static_cast<float>(random() % 4), -23);
      const bool near_tie = random() % 4 == 0;
      a[i] = near_tie ? sign() * (1 + e) : any();
      b[i] = near_tie ? (1 - e) * 0x1p-24F : any();
      c[i] = any();
    }
    const __m128 result = fused_multiply_add(a, b, c);
    for (int i = 0; i < 4; ++i) {
      wrong += result[i] != std::fma(a[i], b[i], c[i]);
      rounded_twice += result[i] != static_cast<float>(double{a[i]} * b[i] + c[i]);
    }
  }
  CHECK(wrong == 0);
  CHECK(rounded_twice > 0);
}

}  // namespace octet::fp32

#endif
