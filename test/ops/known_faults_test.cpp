// Inputs that other runtimes got wrong, on every instruction set, with and without optimization.

#include <doctest/doctest.h>
#include <octet/error.h>

#include "session/engine.h"
#include "test/ops/one_node.h"
#include "test/support/graph_builder.h"

namespace octet::test {
namespace {

using Ints = std::vector<int64_t>;

/// A graph with one input, whose tensors are written as for `parse_tensor`.
class Scenario : public GraphBuilder {
 public:
  explicit Scenario(const std::string& fed, int opset = 21)
      : GraphBuilder(opset), fed_(parse_tensor(fed)), x_(input(fed_.type(), fed_.shape())) {}

  ValueId x() const { return x_; }
  ValueId weight(const std::string& text) { return constant(parse_tensor(text)); }

  ValueId dequantize(ValueId value, const std::string& zero_point) {
    return node("DequantizeLinear", {value, weight("float32: 1"), weight(zero_point)});
  }

  void expect(ValueId output, const std::string& expected) const {
    const Graph graph = finish({output});
    CHECK(format_tensor(Engine(graph, {.threads = 1, .optimize = false}).run({&fed_, 1})[0]) ==
          expected);
    for (const Isa isa : supported_isas()) {
      INFO(to_string(isa));
      CHECK(format_tensor(Engine(graph, {.threads = 1, .isa = isa}).run({&fed_, 1})[0]) ==
            expected);
    }
  }

 private:
  Tensor fed_;
  ValueId x_;
};

}  // namespace

TEST_CASE("products whose pairs pass 16 bits do not saturate") {
  Scenario row("uint8 1x3: 210 198 234");
  const ValueId column = row.weight("int8 3x1: -81 -80 127");
  row.expect(row.node("MatMulInteger", {row.x(), column}), "int32 1x1: -3132");
  row.expect(
      row.node("MatMul", {row.dequantize(row.x(), "uint8: 0"), row.dequantize(column, "int8: 0")}),
      "float32 1x1: -3132");

  Scenario pixel("uint8 1x3x1x1: 210 198 234");
  const ValueId filter = pixel.weight("int8 1x3x1x1: -81 -80 127");
  pixel.expect(pixel.node("ConvInteger", {pixel.x(), filter}), "int32 1x1x1x1: -3132");
  pixel.expect(pixel.node("Conv", {pixel.dequantize(pixel.x(), "uint8: 0"),
                                   pixel.dequantize(filter, "int8: 0")}),
               "float32 1x1x1x1: -3132");
}

TEST_CASE("ties round to even before an odd zero point is added") {
  Scenario graph("float32 6: -3 -1 1 3 5 7");
  const ValueId scale = graph.weight("float32: 2");
  graph.expect(graph.node("QuantizeLinear", {graph.x(), scale, graph.weight("uint8: 3")}),
               "uint8 6: 1 3 3 5 5 7");
  graph.expect(graph.node("QuantizeLinear", {graph.x(), scale, graph.weight("int8: -1")}),
               "int8 6: -3 -1 -1 1 1 3");
}

TEST_CASE("QuantizeLinear without a zero point cannot be declared int8") {
  GraphBuilder builder;
  const ValueId x = builder.input(DataType::Float32, {2});
  const ValueId y = builder.node("QuantizeLinear", {x, builder.constant(make_scalar(1.0F))});
  Graph graph = builder.finish({y});
  graph[y].type = DataType::Int8;
  const Tensor fed(DataType::Float32, {2});
  CHECK_THROWS_WITH_AS(Engine(graph, {.threads = 1}).run({&fed, 1}),
                       doctest::Contains("is uint8, but the model declares the type int8"), Error);
}

TEST_CASE("the border of a padded quantized Conv is the zero point") {
  Scenario graph("uint8 1x1x1x3: 101 102 104");
  const ValueId filter = graph.weight("int8 1x1x3x3: 1");
  const Attributes padded = {{"pads", Ints{1, 1, 1, 1}}};
  const ValueId one = graph.weight("float32: 1");
  const ValueId zero_point = graph.weight("uint8: 100");
  graph.expect(graph.node("ConvInteger", {graph.x(), filter, zero_point}, padded),
               "int32 1x1x1x3: 3 7 6");
  graph.expect(graph.node("QLinearConv",
                          {graph.x(), one, zero_point, filter, one, graph.weight("int8: 0"), one,
                           graph.weight("uint8: 10")},
                          padded),
               "uint8 1x1x1x3: 13 17 16");
}

TEST_CASE("a dequantized int32 can be reshaped and transposed") {
  Scenario graph("int32 2x2: 70000 -2 3 -4");
  for (const ValueId stored : {graph.x(), graph.weight("int32 2x2: 70000 -2 3 -4")}) {
    const ValueId real = graph.dequantize(stored, "int32: 0");
    graph.expect(graph.node("Reshape", {real, graph.weight("int64 1: 4")}),
                 "float32 4: 70000 -2 3 -4");
    graph.expect(graph.node("Transpose", {real}), "float32 2x2: 70000 3 -2 -4");
  }
}

TEST_CASE("no pooling window starts in the end padding") {
  Scenario graph("float32 1x3x2x2: 1 2 3 6 -1 -2 -3 -6 0 0 0 8");
  const Attributes window = {{"kernel_shape", Ints{3, 3}},
                             {"strides", Ints{3, 3}},
                             {"pads", Ints{1, 1, 1, 1}},
                             {"ceil_mode", 1}};
  graph.expect(graph.node("MaxPool", {graph.x()}, window), "float32 1x3x1x1: 6 -1 8");
  graph.expect(graph.node("AveragePool", {graph.x()}, window), "float32 1x3x1x1: 3 -3 2");
}

TEST_CASE("Softmax below opset 13 flattens an image that is held channels-last") {
  Scenario graph("float32 1x2x1x2: 0 0.693147181 1.098612289 1.386294361", 11);
  const ValueId image = graph.node("Conv", {graph.x(), graph.weight("float32 2x2x1x1: 1 0 0 1")});
  graph.expect(graph.node("Softmax", {image}), "float32 1x2x1x2: 0.1 0.2 0.3 0.4");
  graph.expect(graph.node("Softmax", {image}, {{"axis", 2}}),
               "float32 1x2x1x2: 0.33333 0.66667 0.42857 0.57143");
}

}  // namespace octet::test
