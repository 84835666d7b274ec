// Sessions use these kernels only on some CPUs, so they are also called directly.

#include "providers/int8/kernels/paired.h"

#include <doctest/doctest.h>
#include <octet/isa.h>

#include <algorithm>
#include <random>

#include "runtime/aligned.h"

namespace octet::test {

#if defined(__x86_64__)
TEST_CASE("paired products of words equal plain ones") {
  if (std::ranges::count(supported_isas(), Isa::Avx512Vnni) == 0) return;
  const int8::PairedKernels& kernels = int8::kAvx512VnniPaired;
  // The ends of what Winograd's transforms give.
  constexpr int kLargestInput = 68 * 255, kLargestWeight = 49 * 128;
  for (unsigned seed = 0; seed < 80; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    const auto words = [&](int64_t count, int largest) {
      AlignedVector<int16_t> values(count);
      for (int16_t& value : values)
        value =
            static_cast<int16_t>(std::clamp(between(-2 * largest, 2 * largest), -largest, largest));
      return values;
    };
    const Extent extent{1 + seed % 20, int64_t{4} * between(1, 30)};
    const int columns = between(1, 64);
    const int64_t width = round_up(columns, 16), stride = extent.columns + between(0, 5);
    const auto input = words(extent.rows * stride, kLargestInput);
    const auto weights = words(extent.columns * width, kLargestWeight);

    std::vector<int32_t> row_terms(round_up(extent.rows, int8::kRowTermGroup));
    std::vector<int32_t> column_terms(width), sums(extent.rows * width);
    kernels.row_terms({input.data(), stride}, extent, row_terms.data());
    kernels.column_terms(weights.data(), {extent.columns, columns}, column_terms.data());
    kernels.multiply({{input.data(), stride},
                      extent,
                      row_terms.data(),
                      weights.data(),
                      columns,
                      column_terms.data(),
                      {sums.data(), width},
                      nullptr,
                      0});

    std::vector<int32_t> expected(sums.size());
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      int64_t sum = 0;
      for (int64_t k = 0; k < extent.columns; ++k) {
        sum += int64_t{input[i / width * stride + k]} *
               weights[(k / 2 * width + i % width) * 2 + k % 2];
      }
      expected[i] = static_cast<int32_t>(sum);
    }
    CHECK(sums == expected);
  }
}
#endif

}  // namespace octet::test
