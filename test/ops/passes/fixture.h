#pragma once

#include <doctest/doctest.h>

#include <random>
#include <string>

#include "ops/passes/passes.h"
#include "test/support/graph_builder.h"

namespace octet::test {

using Ints = std::vector<int64_t>;

/// A graph builder with shorthands for quantized graphs, and checks of a pass against `evaluate`.
struct PassFixture : GraphBuilder {
  /// The operators in order, with Q and DQ abbreviated, and "W" for a DQ of a constant.
  static std::string ops(const Graph& graph);
  /// The passes that a session applies.
  static void prepare(Graph& graph);

  ValueId floats(const Shape& shape) { return input(DataType::Float32, shape); }
  ValueId noise(const Shape& shape, float low = -1, float high = 1) {
    return constant(random_floats(random, shape, low, high));
  }
  ValueId ints(const Ints& values) { return constant(make_tensor({std::ssize(values)}, values)); }
  template <typename T>
  ValueId scalar(T value) {
    return constant(make_scalar(value));
  }
  template <typename T = uint8_t>
  ValueId q(ValueId x, float scale = 0.01F, T zero_point = 100) {
    return node("QuantizeLinear", {x, scalar(scale), scalar(zero_point)});
  }
  template <typename T = uint8_t>
  ValueId dq(ValueId x, float scale = 0.01F, T zero_point = 100) {
    return node("DequantizeLinear", {x, scalar(scale), scalar(zero_point)});
  }
  template <typename T = uint8_t>
  ValueId qdq(ValueId x, float scale = 0.01F, T zero_point = 100) {
    return dq(q(x, scale, zero_point), scale, zero_point);
  }
  /// Random int8 weights with a scale for each index of `axis`.
  ValueId weights(const Shape& shape, int64_t axis = 0);

  std::vector<Tensor> random_inputs(const Graph& graph);
  /// Applies the pass, checks that the outputs keep their names and values, and returns the result.
  Graph apply(void (*pass)(Graph&), const Graph& graph, double tolerance = 0);

  std::mt19937 random{7};
};

}  // namespace octet::test
