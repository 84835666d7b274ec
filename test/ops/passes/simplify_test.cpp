#include <octet/error.h>

#include "runtime/half.h"
#include "test/ops/passes/fixture.h"

namespace octet::test {
namespace {

struct Simplify : PassFixture {
  std::string simplified(std::vector<ValueId> outputs, double tolerance = 1e-5) {
    return ops(apply(simplify, finish(std::move(outputs)), tolerance));
  }

  ValueId batch_norm(ValueId x, int64_t channels) {
    return node("BatchNormalization", {x, noise({channels}), noise({channels}), noise({channels}),
                                       noise({channels}, 0.5, 2)});
  }

  // If(condition, x + Neg(w), x), with x and w captured.
  Graph branching(ValueId condition) {
    const auto branch = [](bool adds) {
      GraphBuilder b;
      const ValueId x = b.input(DataType::Float32, {3});
      const ValueId w = b.input(DataType::Float32, {3});
      return std::make_shared<const Graph>(
          b.finish({adds ? b.node("Add", {x, b.node("Neg", {w})}) : x}));
    };
    Graph graph = finish({node("If", {condition, floats({3}), noise({3})},
                               {{"then_branch", branch(true)}, {"else_branch", branch(false)}})});
    graph.nodes.back().captures = 2;
    return graph;
  }
};

TEST_CASE_FIXTURE(Simplify, "weights that arrive through Cast and Identity become constants") {
  const ValueId w = constant(random_bytes(random, DataType::Int8, {2, 3, 1, 1}));
  const ValueId cast = node("Cast", {node("Identity", {w})}, {{"to", int64_t{1}}});
  const Graph graph = apply(simplify, finish({node("Conv", {floats({1, 3, 2, 2}), cast})}));
  CHECK(ops(graph) == "Conv");
  CHECK(graph.constant(graph.nodes[0].input(1)));
  CHECK_FALSE(graph.constant(w));
}

TEST_CASE_FIXTURE(Simplify, "identities go, except between an input and an output") {
  const ValueId x = floats({4});
  const ValueId relu = node("Relu", {node("Dropout", {x})});
  const ValueId same = node("Cast", {relu}, {{"to", int64_t{1}}});
  node("Exp", {relu});
  CHECK(simplified({node("Identity", {same}), node("Identity", {x})}) == "Relu Identity");
}

TEST_CASE_FIXTURE(Simplify, "adding zeros of a value's own shape does nothing") {
  const ValueId x = node("Relu", {floats({4})});
  const auto plus = [&](float fill) {
    const Attributes value{{"value", make_tensor({1}, std::vector{fill})}};
    return node("Exp", {node("Add", {node("ConstantOfShape", {node("Shape", {x})}, value), x})});
  };
  CHECK(simplified({plus(0), plus(1)}) == "Relu Exp Shape ConstantOfShape Add Exp");
}

TEST_CASE_FIXTURE(Simplify, "per-channel arithmetic folds into a layer") {
  ValueId y = ValueId::None;
  Shape channel{6, 1, 1};
  std::string layer;
  SUBCASE("Conv") { y = node(layer = "Conv", {floats({1, 4, 5, 5}), noise({6, 4, 3, 3})}); }
  SUBCASE("grouped ConvTranspose") {
    y = node(layer = "ConvTranspose", {floats({1, 4, 3, 3}), noise({4, 3, 2, 2}), noise({6})},
             {{"group", int64_t{2}}});
  }
  SUBCASE("Gemm") {
    channel = {6};
    y = node(layer = "Gemm", {floats({2, 4}), noise({4, 6}), noise({1, 6})},
             {{"alpha", 0.5F}, {"beta", 2.0F}});
  }
  SUBCASE("transposed Gemm") {
    channel = {1, 6};
    y = node(layer = "Gemm", {floats({2, 4}), noise({6, 4}), noise({})}, {{"transB", int64_t{1}}});
  }
  y = node("Sub", {noise(channel), node("Mul", {noise(channel), batch_norm(y, 6)})});
  CHECK(simplified({node("Add", {node("Div", {y, noise({}, 1, 2)}), noise(channel)})}) == layer);
}

TEST_CASE_FIXTURE(Simplify, "arithmetic that is not per channel, or not the only reader, stays") {
  const ValueId y = node("Conv", {floats({1, 2, 3, 3}), noise({3, 2, 1, 1})});
  SUBCASE("along the width") { CHECK(simplified({node("Mul", {y, noise({3})})}) == "Conv Mul"); }
  SUBCASE("raising the rank") {
    CHECK(simplified({node("Add", {y, noise({1, 1, 3, 1, 1})})}) == "Conv Add");
  }
  SUBCASE("shared") { CHECK(simplified({y, batch_norm(y, 3)}) == "Conv BatchNormalization"); }
}

TEST_CASE_FIXTURE(Simplify, "folding leaves another reader of the same weights alone") {
  const ValueId x = floats({1, 2, 3, 3});
  const ValueId w = noise({3, 2, 1, 1});
  CHECK(simplified({batch_norm(node("Conv", {x, w}), 3), node("Conv", {x, w})}) == "Conv Conv");
}

TEST_CASE_FIXTURE(Simplify, "a Pad folds into a Conv only if it is zeros around the map") {
  const ValueId x = floats({1, 2, 4, 4});
  const ValueId around = ints({0, 0, 1, 0, 0, 0, 2, 1});
  const auto conv = [&](ValueId padded, int64_t channels = 2) {
    return node("Conv", {padded, noise({2, channels, 3, 3})}, {{"pads", Ints{1, 1, 0, 1}}});
  };
  CHECK(simplified({conv(node("Pad", {x, around}))}) == "Conv");
  CHECK(simplified({conv(node("Pad", {x, around, scalar(1.0F)}))}) == "Pad Conv");
  CHECK(simplified({conv(node("Pad", {x, ints({0, 1, 0, 0, 0, 0, 0, 0})}), 3)}) == "Pad Conv");
  const ValueId pool =
      node("AveragePool", {node("Pad", {x, around})}, {{"kernel_shape", Ints{2, 2}}});
  CHECK(simplified({pool}) == "Pad AveragePool");
}

TEST_CASE_FIXTURE(Simplify, "the transposes around channels-last layers cancel") {
  const auto conv = [&](ValueId x, int64_t channels) {
    x = node("Transpose", {x}, {{"perm", Ints{0, 3, 1, 2}}});
    x = node("Conv", {x, noise({3, channels, 1, 1})});
    return node("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}});
  };
  const ValueId a = node("Relu", {node("Add", {conv(floats({1, 4, 5, 2}), 2), noise({3})})});
  const ValueId both = node("Concat", {node("Add", {conv(a, 3), a}), a}, {{"axis", int64_t{-1}}});
  CHECK(simplified({conv(node("Pad", {both, ints({0, 1, 2, 0, 0, 0, 3, 0})}), 6)}) ==
        "Transpose Conv Relu Conv Add Concat Conv Transpose");
}

TEST_CASE_FIXTURE(Simplify, "a Transpose sinks through arithmetic whose operands can all follow") {
  const ValueId x = node("Transpose", {floats({2, 3, 4, 5})}, {{"perm", Ints{0, 2, 3, 1}}});
  CHECK(simplified({node("Max", {node("Elu", {x}), noise({5, 1}), x})}) == "Elu Max Transpose");
  CHECK(simplified({node("Clip", {x, ValueId::None, scalar(0.5F)})}) == "Clip Transpose");
  CHECK(simplified({node("Softmax", {x})}) == "Transpose Softmax");
  CHECK(simplified({node("Max", {x, x, floats({3})})}) == "Transpose Max");
}

TEST_CASE_FIXTURE(Simplify, "a mean over a channels-last map reads the map before its Transpose") {
  const ValueId x = node("Transpose", {floats({2, 3, 4, 5})}, {{"perm", Ints{0, 2, 3, 1}}});
  const auto mean = [&](const Ints& axes, int64_t keep) {
    return node("ReduceMean", {x, ints(axes)}, {{"keepdims", keep}});
  };
  CHECK(simplified({mean({-2, 1}, 0)}) == "ReduceMean");
  CHECK(simplified({mean({1, 2}, 1)}) == "ReduceMean Transpose");
  CHECK(simplified({mean({1, 3}, 0)}) == "Transpose ReduceMean");
}

TEST_CASE_FIXTURE(Simplify, "dequantized weights and huge fills are not folded") {
  const ValueId fill = node("ConstantOfShape", {ints({1 << 20, 1 << 20})});
  Graph graph = finish({weights({2, 2}), fill, node("ConstantOfShape", {ints({3})})});
  simplify(graph);
  CHECK(ops(graph) == "ConstantOfShape W");
}

TEST_CASE_FIXTURE(Simplify, "an If on a constant is replaced by its branch") {
  CHECK(ops(apply(simplify, branching(node("Not", {scalar(false)})))) == "Add");
}

TEST_CASE_FIXTURE(Simplify, "captured constants move into subgraphs and fold there") {
  const Graph graph = apply(simplify, branching(node("Not", {input(DataType::Bool, {})})));
  CHECK(graph.nodes.back().captures == 1);
  CHECK(ops(graph.nodes.back().attributes.graph("then_branch")) == "Add");
}

TEST_CASE_FIXTURE(Simplify, "a chain of 100,000 nodes that share a constant needs no deep stack") {
  const ValueId one = scalar(1.0F);
  ValueId y = floats({1});
  for (int i = 0; i < 50'000; ++i) y = node("Identity", {node("Add", {y, one})});
  Graph graph = finish({y});
  prepare(graph);
  CHECK(graph.nodes.size() == 50'000);
}

TEST_CASE_FIXTURE(PassFixture, "float16 graphs compute in float32 between casts") {
  const ValueId x = input(DataType::Float16, {2});
  const ValueId y = node("Relu", {node("Mul", {x, scalar(Float16(3))})});
  Graph graph = finish({y});
  graph[y].type = DataType::Float16;
  prepare(graph);
  CHECK(ops(graph) == "Cast Mul Relu Cast");
  const Tensor in = make_tensor<Float16>({2}, {Float16(-1), Float16(0.5F)});
  CHECK(max_difference(evaluate(graph, std::span(&in, 1))[0],
                       make_tensor<Float16>({2}, {Float16(0), Float16(1.5F)})) == 0);
}

TEST_CASE_FIXTURE(PassFixture, "a round trip through float16 keeps its rounding") {
  const ValueId half = node("Cast", {floats({8})}, {{"to", int64_t{10}}});
  const ValueId y = node("Cast", {half}, {{"to", int64_t{1}}});
  Graph graph = finish({y});
  graph[y].type = DataType::Float32;
  CHECK(ops(apply(prepare, graph)) == "Cast Cast");
}

Graph specialized(const Graph& graph, const Shape& shape) {
  const TensorInfo input{DataType::Float32, shape};
  return specialize(graph, std::span(&input, 1));
}

TEST_CASE_FIXTURE(PassFixture, "specialize folds what follows from shapes, but no weights") {
  const ValueId x = floats({-1, 2, 3});
  const ValueId batch = node("Gather", {node("Shape", {x}), ints({0})});
  const ValueId flat =
      node("Reshape", {x, node("Concat", {batch, ints({-1})}, {{"axis", int64_t{0}}})});
  const ValueId w = weights({6, 5}, 1);
  const ValueId y = node("MatMul", {flat, w});
  const Graph graph = specialized(finish({y}), {4, 2, 3});
  CHECK(ops(graph) == "Reshape W MatMul");
  CHECK(graph[w].shape == Shape{6, 5});
  CHECK(graph[y].shape == Shape{4, 5});
}

TEST_CASE_FIXTURE(PassFixture, "specialize leaves what depends on data undescribed") {
  const ValueId y = node("Neg", {node("NonZero", {floats({3})})});
  Graph graph = finish({y});
  graph[y].type = DataType::Int64;
  graph[y].shape = Shape{1, -1};
  graph = specialized(graph, {3});
  CHECK(graph[y].type == DataType::Undefined);
  CHECK_FALSE(graph[y].shape);
}

TEST_CASE_FIXTURE(PassFixture, "a Reshape fixed to batch 1 refuses a batch of 4 by name") {
  const Graph graph = finish({node("Reshape", {floats({-1, 2, 3}), ints({1, 6})})});
  CHECK(specialized(graph, {1, 2, 3}).nodes.size() == 1);
  CHECK_THROWS_WITH(specialized(graph, {4, 2, 3}), doctest::Contains("Reshape 'v2'"));
}

TEST_CASE_FIXTURE(PassFixture, "a Q without a zero point cannot be declared int8") {
  const ValueId y = node("QuantizeLinear", {floats({2}), scalar(1.0F)});
  Graph graph = finish({y});
  graph[y].type = DataType::Int8;
  prepare(graph);
  CHECK_THROWS_WITH(specialized(graph, {2}),
                    doctest::Contains("is uint8, but the model declares the type int8"));
}

}  // namespace
}  // namespace octet::test
