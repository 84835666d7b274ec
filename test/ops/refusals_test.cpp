// Bad attributes and inputs get an error that names the cause.

#include <doctest/doctest.h>
#include <octet/error.h>

#include "test/ops/one_node.h"
#include "test/support/graph_builder.h"

namespace octet::test {
namespace {

using Ints = std::vector<int64_t>;

const std::string kTable = "float32 2x3";
const std::string kPlanes = "float32 1x4x5x5";
const std::string kFilters = "float32 2x4x3x3";

void check_refusals(const std::vector<Example>& cases) {
  for (const Example& each : cases) {
    const std::string result = result_of(each.call);
    INFO(each.call.op, " gave ", result);
    CHECK(result.starts_with("error: "));
    CHECK(result.find(each.expected) != std::string::npos);
  }
}

}  // namespace

TEST_CASE("bad windows are refused") {
  check_refusals({
      {{"Conv", {kPlanes}}, "input 1 is missing"},
      {{"Conv", {kPlanes, kFilters}, {{"group", 0}}}, "'group' is 0"},
      {{"Conv", {kPlanes, kFilters}, {{"group", 2}}}, "do not fit the input 1x4x5x5"},
      {{"Conv", {kPlanes, kFilters}, {{"strides", Ints{1, 0}}}}, "'strides' holds 0"},
      {{"Conv", {kPlanes, kFilters}, {{"pads", Ints{1, 1}}}}, "'pads' has 2 value(s)"},
      {{"Conv", {kPlanes, kFilters}, {{"pads", Ints{0, 0, 0, INT64_MAX}}}}, "out of range"},
      {{"Conv", {kPlanes, kFilters}, {{"dilations", Ints{3, 3}}}}, "does not fit"},
      {{"Conv", {kPlanes, kFilters}, {{"kernel_shape", Ints{2, 2}}}}, "'kernel_shape' is 2x2"},
      {{"Conv", {kPlanes, kFilters}, {{"auto_pad", "SAME"}}}, "auto_pad"},
      {{"Conv", {kPlanes, kFilters, "float32 3"}}, "input 2 has the shape 3, but must be 2"},
      {{"MaxPool", {kPlanes}}, "'kernel_shape' is missing"},
      {{"MaxPool", {kTable}, {{"kernel_shape", Ints{1}}}}, "rank of at least 3"},
  });
}

TEST_CASE("bad shapes, axes and types are refused") {
  check_refusals({
      {{"Add", {kTable, "float32 2"}}, "2x3 and 2 do not broadcast"},
      {{"Add", {kTable, "int64"}}, "input 1 has the type int64, but must be float32"},
      {{"MatMul", {kTable, kTable}}, "cannot multiply 2x3 by 2x3"},
      {{"Gemm-13", {kPlanes, kTable}}, "its rank must be 2"},
      {{"Reshape", {kTable, "int64 2: 1 3"}}, "cannot reshape 2x3 to 1x3"},
      {{"Reshape", {kTable, "int64 2: -1 -1"}}, "cannot reshape"},
      {{"Squeeze", {kTable, "int64 1: 0"}}, "cannot squeeze axis 0"},
      {{"Softmax", {kTable}, {{"axis", 2}}}, "axis 2 is out of range for rank 2"},
      {{"Transpose", {kTable}, {{"perm", Ints{1, 1}}}}, "axis 1 is listed twice"},
      {{"Concat", {kTable, "float32 3x3"}, {{"axis", 1}}}, "cannot join 2x3 and 3x3"},
      {{"Split", {kTable, "int64 2: 1 2"}, {}, 2}, "add up to 3, not 2"},
      {{"Slice", {kTable, "int64 1", "int64 1", "", "int64 1: 0"}}, "step along axis 0 is zero"},
      {{"Pad", {kTable, "int64 4: -3 0 0 0"}}, "too short"},
      {{"Pad", {kTable, "int64 4"}, {{"mode", "mirror"}}}, "mirror"},
      {{"Tile", {kTable, "int64 2: 1 4611686018427387904"}}, "overflows"},
      {{"Expand", {kTable, "int64 4: 4294967296 4294967296 1 1"}}, "too many elements"},
      {{"TopK", {kTable, "int64 1: 4"}}, "k is 4"},
      {{"Range", {"int32: 0", "int32: 5", "int32: 0"}}, "the step is zero"},
      {{"Cast", {kTable}, {{"to", 8}}}, "element type 8"},
      {{"Dropout", {kTable, "float32: 1", "bool: 1"}}, "the ratio is 1"},
      {{"QuantizeLinear", {kTable, "float32 2"}}, "axis 1 of the input 2x3 needs 3"},
      {{"DequantizeLinear", {"int8 2", "float32", "uint8"}}, "must be int8"},
  });
}

TEST_CASE("bad elements are refused") {
  check_refusals({
      {{"Gather", {kTable, "int64 1: 2"}}, "index 2 is out of range for a dimension of 2"},
      {{"GatherND", {kTable, "int64 2: 0 -4"}}, "index -4 is out of range"},
      {{"ScatterElements", {kTable, "int32 1x1: 2", "float32 1x1"}}, "index 2 is out of range"},
      {{"Div", {"int32: 1", "int32: 0"}}, "divided by zero"},
      {{"Mod", {"uint8: 1", "uint8: 0"}}, "divided by zero"},
      {{"CumSum", {kTable, "int64: 2"}}, "axis 2 is out of range"},
  });
}

TEST_CASE("an output that the operator lacks is refused before the kernel runs") {
  const Call call{"ReverseSequence", {"int8 3x1", "int64 1: 2"}, {}, 2};
  Node node = call.node();
  node.outputs[0] = ValueId::None;
  CHECK_THROWS_WITH_AS(evaluate(node, call.tensors()), "the operator has no output 1", Error);
}

TEST_CASE("a surplus input is refused at load, unless it is left empty") {
  const auto product = [](bool with_third) {
    GraphBuilder b;
    const ValueId x = b.input(DataType::Float32, {2, 2});
    return b.finish({b.node("MatMul", {x, x, with_third ? x : ValueId::None})});
  };
  CHECK_THROWS_WITH_AS(require_supported(product(true)),
                       doctest::Contains("takes at most 2 input(s), but is given 3"), Error);
  CHECK_NOTHROW(require_supported(product(false)));
}

TEST_CASE("one error lists every unsupported operator, in subgraphs too") {
  GraphBuilder inner;
  const auto body = std::make_shared<const Graph>(inner.finish({inner.node("com.acme.Warp", {})}));
  GraphBuilder outer(13);
  const ValueId x = outer.input(DataType::Bool, {});
  const ValueId y = outer.node("If", {x}, {{"then_branch", body}, {"else_branch", body}});
  CHECK_THROWS_WITH_AS(require_supported(outer.finish({outer.node("Gelu", {y})})),
                       "unsupported operators: Gelu (opset 13), com.acme.Warp (opset 1)", Error);
}

}  // namespace octet::test
