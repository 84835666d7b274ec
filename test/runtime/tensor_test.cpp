#include <doctest/doctest.h>
#include <octet/error.h>

#include <cmath>

#include "runtime/half.h"
#include "runtime/tensor_values.h"

namespace octet {

TEST_CASE("a view shares the caller's memory and a clone does not") {
  std::vector<float> numbers = {1, 2, 3, 4};
  const Tensor view = Tensor::view(numbers.data(), {2, 2});
  const Tensor copy = view.clone();
  numbers[3] = 9;
  CHECK(number_at(view, 3) == 9);
  CHECK(number_at(copy, 3) == 4);
}

TEST_CASE("a tensor refuses the wrong element type and impossible shapes") {
  const Tensor tensor(DataType::Int64, {3});
  CHECK_THROWS_WITH_AS(tensor.values<float>(), "expected a float32 tensor, but got int64", Error);
  CHECK_THROWS_AS(tensor.reshaped({2, 2}), Error);
  CHECK_THROWS_AS(Tensor(DataType::UInt8, {-2}), Error);
  CHECK_THROWS_AS(Tensor(DataType::UInt8, {int64_t{1} << 40, int64_t{1} << 40}), Error);
}

TEST_CASE("every float16 survives a round trip, and ties round to even") {
  int changed = 0;
  for (int bits = 0; bits < 0x10000; ++bits) {
    Float16 half;
    half.bits = static_cast<uint16_t>(bits);
    const auto value = static_cast<float>(half);
    changed += !std::isnan(value) && Float16(value).bits != bits;
  }
  CHECK(changed == 0);
  CHECK(static_cast<float>(Float16(2049.0F)) == 2048);
  CHECK(static_cast<float>(Float16(2051.0F)) == 2052);
  CHECK(std::isinf(static_cast<float>(Float16(65520.0F))));
}

}  // namespace octet
