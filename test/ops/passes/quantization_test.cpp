// Most of these rewrites are lossless, so most tests ask for identical results.

#include <algorithm>
#include <cmath>

#include "test/ops/passes/fixture.h"

namespace octet::test {
namespace {

struct Normalize : PassFixture {
  std::string normalized(std::vector<ValueId> outputs, double tolerance = 0) {
    graph = apply(prepare, finish(std::move(outputs)), tolerance);
    return ops(graph);
  }
  ValueId image() { return floats({1, 4, 6, 6}); }
  ValueId conv(ValueId x) { return node("Conv", {x, weights({4, 4, 1, 1})}); }
  ValueId max_pool(ValueId x) { return node("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}}); }

  // A depthwise Conv whose input has a scale and a zero point for each channel.
  ValueId depthwise(ValueId x, const std::vector<uint8_t>& zero_points, float largest_scale) {
    const ValueId scale =
        constant(make_tensor<float>({4}, {0.001F, 0.002F, 0.003F, largest_scale}));
    const ValueId zero_point = constant(make_tensor({4}, zero_points));
    x = node("DequantizeLinear",
             {node("QuantizeLinear", {x, scale, zero_point}), scale, zero_point});
    return node("Conv", {x, weights({8, 1, 3, 3})},
                {{"group", int64_t{4}}, {"pads", Ints{1, 1, 1, 1}}});
  }

  Graph graph;
};

TEST_CASE_FIXTURE(Normalize,
                  "parameters become explicit scalars, and a Cast between Q and DQ goes") {
  const ValueId scale = constant(make_tensor<float>({1}, {0.01F}));
  const ValueId bytes =
      node("Cast", {node("QuantizeLinear", {image(), scale})}, {{"to", int64_t{2}}});
  CHECK(normalized({node("DequantizeLinear", {bytes, scale})}) == "Q DQ");
  for (const Node& conversion : graph.nodes) {
    CHECK(graph.constant(conversion.input(1))->shape().empty());
    CHECK(max_difference(*graph.constant(conversion.input(2)), make_scalar<uint8_t>(0)) == 0);
  }
}

TEST_CASE_FIXTURE(Normalize, "identical pairs merge, and others do not") {
  const ValueId x = image();
  CHECK(normalized({node("Add", {qdq(x), qdq(qdq(x))})}) == "Q DQ Add");
  CHECK(normalized({node("Add", {qdq(x), qdq(x, 0.02F)})}) == "Q DQ Q DQ Add");
}

TEST_CASE_FIXTURE(Normalize, "int8 becomes uint8 except at the graph's edges") {
  const ValueId inner = q<int8_t>(image(), 0.01F, -3);
  const ValueId output = q<int8_t>(conv(dq<int8_t>(inner, 0.01F, -3)), 0.01F, 0);
  CHECK(normalized({output}) == "Q DQ W Conv Q DQ Q");
  CHECK(max_difference(*graph.constant(graph.nodes[0].input(2)), make_scalar<uint8_t>(125)) == 0);
  CHECK(graph.nodes[0].output() != inner);
}

TEST_CASE_FIXTURE(Normalize, "a Clip on integers moves before the Q") {
  const ValueId clipped = node("Clip", {q(image()), ValueId::None, scalar<uint8_t>(127)});
  CHECK(normalized({dq(clipped)}) == "Clip Q DQ");
}

TEST_CASE_FIXTURE(Normalize, "float weights are quantized once, through a Transpose") {
  const ValueId scale = noise({5}, 0.01F, 0.02F);
  const ValueId zero_point = constant(Tensor(DataType::Int8, {5}));
  const Attributes axis{{"axis", int64_t{-1}}};
  ValueId w = node("QuantizeLinear", {noise({3, 3, 4, 5}), scale, zero_point}, axis);
  w = node("DequantizeLinear", {w, scale, zero_point}, axis);
  w = node("Transpose", {w}, {{"perm", Ints{3, 2, 0, 1}}});
  CHECK(normalized({node("Conv", {qdq(image()), w})}) == "Q DQ W Conv");
  CHECK(graph.nodes[2].attributes.integer("axis") == 0);
}

TEST_CASE_FIXTURE(Normalize, "rows of a large table are gathered before they are dequantized") {
  for (const int64_t axis : {-1, 0, 1}) {
    CAPTURE(axis);
    const Shape shape{200, 100};
    const Shape each = axis < 0 ? Shape{} : Shape{shape[axis]};
    const ValueId table =
        node("DequantizeLinear",
             {constant(random_bytes(random, DataType::Int8, shape)), noise(each, 0.01F, 0.02F),
              constant(random_bytes(random, DataType::Int8, each))},
             {{"axis", axis}});
    const ValueId places = node("Mul", {floats({2, 7}), scalar(90.0F)});
    const ValueId indices = node("Cast", {places}, {{"to", int64_t{7}}});
    normalized({node("Gather", {table, indices})});
    const Node& gather = *std::ranges::find(graph.nodes, "Gather", &Node::op_type);
    REQUIRE(graph.constant(gather.input(0)));
    CHECK(graph.constant(gather.input(0))->type() == DataType::Int8);
  }
}

TEST_CASE_FIXTURE(Normalize, "a Reshape folds through a DQ only if it keeps the axis whole") {
  CHECK(normalized({node("Reshape", {weights({2, 3, 4}, 2), ints({1, 6, 4, 1})})}) == "W");
  CHECK(normalized({node("Reshape", {weights({2, 3, 4}, 2), ints({4, 6})})}) == "W Reshape");
}

TEST_CASE_FIXTURE(Normalize, "no Q is invented for a reshaped int32") {
  const ValueId real = node("DequantizeLinear", {input(DataType::Int32, {0, 4}), scalar(0.5F)});
  const ValueId y = node("MatMul", {node("Reshape", {real, ints({0, 4})}), weights({4, 2}, 1)});
  CHECK(normalized({y}) == "DQ Reshape W MatMul");
}

TEST_CASE_FIXTURE(Normalize, "operators on integers get their neighbour's parameters") {
  const ValueId x = q(image());
  CHECK(normalized({dq(node("Flatten", {max_pool(x)}))}) == "Q DQ MaxPool Q DQ Flatten Q DQ");
  CHECK(normalized({node("Pad", {x, ints({0, 0, 1, 1, 0, 0, 1, 1})})}) == "Q DQ Pad Q");
  const auto halves = node_with_outputs(2, "Split", {x, ints({1, 3})}, {{"axis", int64_t{1}}});
  CHECK(normalized(halves) == "Q DQ Split Q Q");
}

TEST_CASE_FIXTURE(Normalize, "a DQ moves forward only towards a quantized layer") {
  const ValueId pooled = max_pool(node("Relu", {qdq(image())}));
  CHECK(normalized({conv(pooled)}) == "Q DQ Relu Q DQ MaxPool Q DQ W Conv");
  CHECK(normalized({node("Exp", {pooled})}) == "Q DQ Relu MaxPool Exp");
  const ValueId mean = node("Flatten", {node("GlobalAveragePool", {qdq(image())})});
  CHECK(normalized({node("Gemm", {mean, weights({4, 2}, 1)})}) ==
        "Q DQ GlobalAveragePool Flatten W Gemm");
}

TEST_CASE_FIXTURE(Normalize, "a Q moves back to its layer unless the float value is needed") {
  const ValueId pooled = max_pool(node("Relu", {conv(qdq(image()))}));
  CHECK(normalized({qdq(pooled)}) == "Q DQ W Conv Relu Q DQ MaxPool Q DQ");
  CHECK(normalized({qdq(pooled), pooled}) == "Q DQ W Conv Relu MaxPool Q DQ");
}

TEST_CASE_FIXTURE(Normalize, "a Relu stays where the range goes below zero, through a Concat too") {
  const ValueId x = qdq<int8_t>(image(), 0.01F, 0);
  const ValueId both = node("Concat", {node("Relu", {conv(x)}), conv(x)}, {{"axis", int64_t{1}}});
  CHECK(normalized({qdq<int8_t>(both, 0.01F, 0)}) ==
        "Q DQ W Conv Relu W Conv Q DQ Q DQ Concat Q DQ");
}

TEST_CASE_FIXTURE(Normalize, "the arithmetic that feeds a Concat is given its scale") {
  const ValueId x = qdq(image());
  const ValueId both = node("Concat", {qdq(node("Tanh", {x}), 0.02F), x}, {{"axis", int64_t{1}}});
  CHECK(normalized({qdq(both)}) == "Q DQ Tanh Q DQ Q DQ Concat Q DQ");
}

TEST_CASE_FIXTURE(Normalize, "a Relu on a graph input stays") {
  CHECK(normalized({conv(qdq(node("Relu", {image()})))}) == "Relu Q DQ W Conv");
}

TEST_CASE_FIXTURE(Normalize, "a quantized Pad folds into its Conv") {
  const ValueId padded = node("Pad", {qdq(image()), ints({0, 0, 0, 0, 0, 0, 1, 1})});
  CHECK(normalized({conv(qdq(padded))}) == "Q DQ W Conv");
}

TEST_CASE_FIXTURE(Normalize, "transposes around quantized channels-last layers cancel") {
  const auto layer = [&](ValueId x) {
    x = conv(node("Transpose", {qdq(x)}, {{"perm", Ints{0, 3, 1, 2}}}));
    return node("Relu", {node("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}})});
  };
  CHECK(normalized({qdq(layer(layer(floats({1, 5, 6, 4}))))}) ==
        "Q DQ Transpose Q DQ W Conv Relu Q DQ W Conv Relu Q DQ Transpose");
}

TEST_CASE_FIXTURE(Normalize, "per-channel input scales move into depthwise weights") {
  const ValueId x = image();
  const ValueId relu1 = node("Clip", {x, scalar(0.0F), scalar(0.8F)});
  CHECK(normalized({depthwise(x, {9, 9, 9, 9}, 0.004F)}, 1e-5) == "Div Q DQ W Conv");
  CHECK(normalized({depthwise(x, {9, 200, 0, 77}, 0.004F)}, 1e-5) == "Div Pad Add Q DQ W Conv Sub");
  CHECK(normalized({depthwise(relu1, {0, 0, 0, 0}, 0.8F / 255)}, 1e-5) == "Div Relu Q DQ W Conv");
  CHECK(normalized({depthwise(relu1, {0, 0, 0, 0}, 0.01F)}, 1e-5) == "Clip Div Q DQ W Conv");
}

TEST_CASE_FIXTURE(Normalize, "a scale that is zero or not finite is refused") {
  for (const float scale : {0.0F, NAN, INFINITY}) {
    Graph bad = finish({qdq(image(), scale)});
    CHECK_THROWS_WITH(prepare(bad), doctest::Contains("must be finite and not zero"));
  }
}

TEST_CASE_FIXTURE(Normalize, "QLinearConv expands to the normal form and keeps its origin") {
  const ValueId w = constant(make_tensor<int8_t>({2, 1, 1, 1}, {3, -2}));
  const ValueId y =
      node("QLinearConv",
           {input(DataType::UInt8, {1, 1, 1, 1}), scalar(0.5F), scalar<uint8_t>(10), w,
            constant(make_tensor<float>({2}, {1, 2})), constant(Tensor(DataType::Int8, {2})),
            scalar(1.0F), scalar<uint8_t>(100), constant(make_tensor<int32_t>({2}, {4, 1}))});
  graph = finish({y});
  prepare(graph);
  CHECK(ops(graph) == "DQ W W Conv Q");
  for (const Node& part : graph.nodes) CHECK(part.origin == "QLinearConv");
  const Tensor x = make_tensor<uint8_t>({1, 1, 1, 1}, {14});
  CHECK(max_difference(evaluate(graph, std::span(&x, 1))[0],
                       make_tensor<uint8_t>({1, 2, 1, 1}, {108, 93})) == 0);
}

TEST_CASE_FIXTURE(Normalize, "a QOperator node that lacks an input is refused by name") {
  graph = finish({node("com.microsoft.QLinearAdd", {input(DataType::UInt8, {1})})});
  CHECK_THROWS_WITH(prepare(graph), "QLinearAdd 'v1': input 1 is missing");
}

}  // namespace
}  // namespace octet::test
