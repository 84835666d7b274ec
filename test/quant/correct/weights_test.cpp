#include "quant/correct/weights.h"

#include <doctest/doctest.h>

#include <cmath>

#include "test/support/graph_builder.h"

namespace octet::quant {
namespace {

constexpr int64_t kRows = 512;

/// Rows that mix a few common factors, as the inputs of real layers do.
Tensor correlated_rows(std::mt19937& random, int64_t width) {
  Tensor rows = test::random_floats(random, {kRows, width}, 0.9f, 1.1f);
  const Tensor factors = test::random_floats(random, {kRows, 3});
  for (size_t i = 0; i < rows.size(); ++i) {
    rows.values<float>()[i] += factors.values<float>()[i / width * 3 + i % width % 3];
  }
  return rows;
}

double output_error(const Tensor& inputs, const Tensor& weights, const RoundedWeights& rounded) {
  const auto width = static_cast<size_t>(weights.shape()[1]);
  const std::span<const float> x = inputs.values<float>();
  const std::span<const float> exact = weights.values<float>();
  const std::span<const int8_t> codes = rounded.codes.values<int8_t>();
  double sum = 0;
  for (size_t row = 0; row < kRows; ++row) {
    for (size_t c = 0; c < exact.size() / width; ++c) {
      double error = rounded.bias_shift.empty() ? 0 : rounded.bias_shift[c];
      for (size_t k = 0; k < width; ++k) {
        const size_t at = c * width + k;
        error +=
            x[row * width + k] * (static_cast<float>(codes[at]) * rounded.scale(c) - exact[at]);
      }
      sum += error * error;
    }
  }
  return sum;
}

}  // namespace

TEST_CASE("error feedback beats rounding to nearest on inputs that it has not seen") {
  for (const int64_t width : {9, 64, 300}) {
    for (const WeightFormat format : {WeightFormat{8, true}, WeightFormat{7, false}}) {
      CAPTURE(width);
      std::mt19937 random(1);
      test::GraphBuilder builder;
      const Tensor weights = test::random_floats(random, {8, width});
      const ValueId input = builder.input(DataType::Float32, {kRows, width});
      const ValueId bias = builder.constant(Tensor(DataType::Float32, {8}));
      const Graph graph = builder.finish(
          {builder.node("Gemm", {input, builder.constant(weights), bias}, {{"transB", 1}})});
      const Layer layer = *as_layer(graph, Uses(graph), NodeId{0});

      ThreadPool pool(2);
      InputMoments moments(layer, 4);
      for (int i = 0; i < 4; ++i) moments.add(graph.nodes[0], correlated_rows(random, width), pool);
      const RoundedWeights tuned = round_with_feedback(layer, moments, format, pool);
      CHECK(tuned.scales.size() == (format.per_channel ? 8 : 1));
      int largest = 0;
      for (const int8_t code : tuned.codes.values<int8_t>()) {
        largest = std::max(largest, std::abs(code));
      }
      CHECK(largest < 1 << (format.bits - 1));

      const Tensor fresh = correlated_rows(random, width);
      CHECK(output_error(fresh, weights, tuned) <
            0.25 * output_error(fresh, weights, round_to_nearest(weights, 0, format)));
    }
  }
}

}  // namespace octet::quant
