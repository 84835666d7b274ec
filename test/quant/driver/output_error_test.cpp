#include "quant/driver/output_error.h"

#include <doctest/doctest.h>

#include <cmath>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

OutputError error_of(const Shape& shape, const std::vector<float>& expected,
                     const std::vector<float>& actual) {
  OutputError error;
  error.add(std::vector{make_tensor(shape, expected)}, std::vector{make_tensor(shape, actual)});
  return error;
}

}  // namespace

TEST_CASE("logits and probabilities give the same divergence") {
  const double wanted = 0.75 * std::log(0.75 / 0.4) + 0.25 * std::log(0.25 / 0.6);
  CHECK(error_of({1, 2}, {0.75f, 0.25f}, {0.4f, 0.6f}).mean_kl() == doctest::Approx(wanted));
  CHECK(error_of({1, 2}, {std::log(3.0f) + 9, 9}, {0, std::log(1.5f)}).mean_kl() ==
        doctest::Approx(wanted));
}

TEST_CASE("agreement counts rows: the last axis, or the channels of a map") {
  CHECK(error_of({2, 2}, {1, 2, 4, 3}, {1, 2, 3, 4}).top1_agreement() == 0.5);
  CHECK(error_of({1, 2, 1, 2}, {1, 2, 4, 3}, {1, 2, 3, 4}).top1_agreement() == 1);
}

TEST_CASE("signal to noise is finite whatever the outputs") {
  CHECK(error_of({2}, {3, 4}, {3, 4.5f}).sqnr_db() == doctest::Approx(20));
  CHECK(error_of({2}, {3, 4}, {3, 4}).sqnr_db() == 200);
  CHECK(error_of({2}, {0, 0}, {0, 1}).sqnr_db() == -200);
  const OutputError broken = error_of({2}, {3, 4}, {NAN, INFINITY});
  CHECK(broken.sqnr_db() == 0);
  CHECK(std::isfinite(broken.mean_kl()));
}

}  // namespace octet::quant
