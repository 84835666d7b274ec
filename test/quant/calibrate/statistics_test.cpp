#include "quant/calibrate/statistics.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "test/support/graph_builder.h"

namespace octet::quant {
namespace {

/// Tensors whose sizes leave every tail, and whose magnitudes make the histogram widen.
std::vector<Tensor> varied_tensors() {
  std::mt19937 random(7);
  std::vector<Tensor> tensors;
  for (int i = 0; i < 12; ++i) {
    const float reach = std::ldexp(1.3f, 2 * i - 12);
    tensors.push_back(test::random_floats(random, {1021 + i}, -reach / 3, reach));
  }
  return tensors;
}

StatisticsTable observe(std::span<const Tensor> tensors) {
  StatisticsTable table;
  for (const Tensor& tensor : tensors) table.add("x", tensor, true);
  return table;
}

TEST_CASE("statistics do not depend on order, merging or a trip through JSON") {
  std::vector<Tensor> tensors = varied_tensors();
  const std::string expected = observe(tensors).to_json();
  std::mt19937 random(1);
  for (size_t cut = 0; cut <= tensors.size(); cut += 3) {
    std::shuffle(tensors.begin(), tensors.end(), random);
    StatisticsTable merged = observe(std::span(tensors).first(cut));
    merged.merge(StatisticsTable::from_json(observe(std::span(tensors).subspan(cut)).to_json()));
    CHECK(merged.to_json() == expected);
  }
}

TEST_CASE("each value is counted in its bin") {
  const std::vector<Tensor> tensors = varied_tensors();
  const StatisticsTable table = observe(tensors);
  const Histogram& histogram = table.find("x")->histogram;
  std::map<int, uint64_t> expected;
  for (const Tensor& tensor : tensors) {
    for (const float x : tensor.values<float>())
      ++expected[static_cast<int>(x / histogram.width())];
  }
  std::map<int, uint64_t> counted;
  for (int bin = -Histogram::kLastBin; bin <= Histogram::kLastBin; ++bin) {
    if (histogram.count(bin) > 0) counted[bin] = histogram.count(bin);
  }
  CHECK(counted == expected);
}

TEST_CASE("NaN and infinity are counted apart, wherever they lie") {
  for (size_t position = 0; position < 7; ++position) {
    for (const float fault : {NAN, INFINITY, -INFINITY}) {
      std::vector<float> values = {-3e38f, 1, 2, 3, 4, 3e38f};
      values.insert(values.begin() + static_cast<ptrdiff_t>(position), fault);
      const StatisticsTable table = observe(std::vector{make_tensor({7}, values)});
      const TensorStatistics& seen = *table.find("x");
      CHECK(seen.not_finite == 1);
      CHECK(seen.range.low == -3e38f);
      CHECK(seen.range.high == 3e38f);
      const std::vector<uint64_t>& counts = seen.histogram.counts();
      CHECK(std::accumulate(counts.begin(), counts.end(), uint64_t{0}) == 6);
    }
  }
}

TEST_CASE("only float tensors have statistics") {
  CHECK(observe(std::vector{make_scalar(int64_t{3})}).find("x") == nullptr);
  CHECK(observe(std::vector{Tensor(DataType::Float32, {0})}).find("x")->range.empty());
}

}  // namespace
}  // namespace octet::quant
