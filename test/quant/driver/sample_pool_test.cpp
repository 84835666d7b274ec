#include "quant/driver/sample_pool.h"

#include <doctest/doctest.h>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

TEST_CASE("the order of the samples follows from their bytes by a fixed hash") {
  SamplePool pool;
  for (const float first : {0.0f, 1.0f, 2.0f, 3.0f, 4.0f, 5.0f, 6.0f, 7.0f}) {
    pool.offer({make_tensor({3}, std::vector<float>{first, 1, first})});
  }
  std::vector<float> order;
  for (const Tensors& item : pool.items()) order.push_back(item[0].values<float>()[0]);
  CHECK(order == std::vector<float>{6, 5, 4, 1, 3, 7, 0, 2});
}

}  // namespace
}  // namespace octet::quant
