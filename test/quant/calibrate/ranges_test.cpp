#include "quant/calibrate/ranges.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

using Kind = CalibrationMethod;

TensorStatistics statistics_of(const std::vector<float>& values) {
  StatisticsTable table;
  table.add("x", make_tensor({std::ssize(values)}, values), true);
  return *table.find("x");
}

/// The size of each is exponentially distributed with mean 1; one in four is negative, and smaller.
std::vector<float> long_tailed(size_t count) {
  std::mt19937 random(1);
  std::exponential_distribution<float> size(1);
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = size(random) * (i % 4 == 0 ? -0.25f : 1);
  return values;
}

double squared_error(const std::vector<float>& values, Range range) {
  const auto [scale, zero_point] = encode_range(range, {});
  const auto zero = static_cast<float>(zero_point);
  double sum = 0;
  for (const float value : values) {
    const float code = std::clamp(std::nearbyint(value / scale) + zero, 0.0f, 255.0f);
    sum += std::pow((code - zero) * scale - value, 2);
  }
  return sum;
}

}  // namespace

TEST_CASE("minmax takes the extremes, and zero") {
  const Range range = choose_range(statistics_of({2, 3, 7}), {Kind::MinMax}, {});
  CHECK(range.low == 0);
  CHECK(range.high == 7);
}

TEST_CASE("a percentile clips that share at each end") {
  std::vector<float> values;
  for (int i = -2000; i < 8000; ++i) values.push_back(static_cast<float>(i));
  const Range range = choose_range(statistics_of(values), {Kind::Percentile, 99}, {});
  CHECK(range.low == doctest::Approx(-1900).epsilon(0.005));
  CHECK(range.high == doctest::Approx(7900).epsilon(0.001));
}

TEST_CASE("mse finds the range that a search over the values themselves finds") {
  const std::vector<float> values = long_tailed(100'000);
  const TensorStatistics statistics = statistics_of(values);
  const Range chosen = choose_range(statistics, {Kind::Mse}, {});
  const double error = squared_error(values, chosen);
  CHECK(error < squared_error(values, statistics.range));
  for (const float low : {0.7f, 1.0f, 1.3f}) {
    for (const float high : {0.8f, 0.9f, 1.1f}) {
      CHECK(error < 1.02 * squared_error(values, {chosen.low * low, chosen.high * high}));
    }
  }
  CHECK(choose_range(statistics, {Kind::Mse, 0, 8}, {}).high > chosen.high);
}

TEST_CASE("entropy drops a lone outlier, and keeps all of an even spread") {
  std::vector<float> values = long_tailed(100'000);
  values.push_back(60);
  const Range range = choose_range(statistics_of(values), {Kind::Entropy}, {});
  CHECK(range.high > 5);
  CHECK(range.high < 30);

  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i) / 1e4f;
  CHECK(choose_range(statistics_of(values), {Kind::Entropy}, {}).high > 9.8);
}

TEST_CASE("every method gives a usable scale for degenerate tensors") {
  for (const Kind kind : {Kind::MinMax, Kind::Percentile, Kind::Entropy, Kind::Mse}) {
    for (const std::vector<float>& values : std::vector<std::vector<float>>{
             {0, 0}, {5, 5}, {-5}, {1e-38f, 0}, {-3e38f, 3e38f}, {NAN, 1, INFINITY}, {NAN}}) {
      const Encoding encoding = encode_range(choose_range(statistics_of(values), {kind}, {}), {});
      CHECK(std::isnormal(encoding.scale));
      CHECK(encoding.scale > 0);
      CHECK(encoding.zero_point == std::clamp(encoding.zero_point, 0, 255));
    }
  }
}

}  // namespace octet::quant
