// Dynamic quantization with a range for each row, against its spelling run node by node.

#include <doctest/doctest.h>

#include <map>

#include "ops/passes/row_quantization.h"
#include "ops/passes/shape_table.h"
#include "session/engine.h"
#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

/// Rows of very different sizes, among them some of zeros, of one sign, and of one number.
Tensor varied_rows(Trial& trial, const Shape& shape) {
  Tensor x = random_floats(trial.random, shape);
  for (size_t first = 0; first < x.size(); first += shape.back()) {
    const float size = trial.one_of({0.F, 1e-3F, 1.F, 1.F, 30.F});
    const float shift = trial.one_of({0.F, 0.F, 0.5F, 2.F, -2.F});
    for (float& value : x.values<float>().subspan(first, shape.back()))
      value = value * size + shift;
  }
  return x;
}

/// Copies the nodes that the quantizer writes for a product into the trial. Gives the int32 sums,
/// and the rows as they were quantized.
std::pair<ValueId, QuantizedRows> spelled_product(Trial& trial, ValueId x, const Tensor& matrix) {
  Graph graph;
  graph.inputs = {graph.add_value("x")};
  const ValueId weights = graph.add_constant("w", matrix);
  graph.outputs = {weights};
  Editor editor(graph, 13);
  const QuantizedRows rows = spell_row_quantization(editor, graph.inputs[0]);
  const ValueId sums = spell_row_product(editor, rows, weights, matrix, "product");
  editor.redirect_output(weights, sums);
  editor.finish();

  std::map<ValueId, ValueId> own = {{graph.inputs[0], x}};
  for (Node node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      if (!own.contains(input)) own[input] = trial.constant(*graph.constant(input));
      input = own[input];
    }
    if (node.attributes.has("axes")) {
      node.attributes.erase("axes");
      node.inputs.push_back(trial.integers({-1}));
    }
    own[node.output()] = trial.node(node.op_type, node.inputs, node.attributes);
  }
  return {own[sums], {own[rows.codes], own[rows.scales], own[rows.zero_points]}};
}

}  // namespace

TEST_CASE("rows are quantized and multiplied exactly as the file spells it") {
  for (unsigned seed = 0; seed < 16; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t depth = trial.between(1, 150);
    const int64_t columns = seed % 4 == 0 ? 1001 : trial.between(1, 140);
    const int64_t count = trial.between(1, seed % 8 == 0 ? 8 : 70);
    const Shape shape = trial.one_of<Shape>({{depth}, {count, depth}, {2, count, depth}});
    const Tensor matrix = random_bytes(trial.random, DataType::Int8, {depth, columns});
    const auto [sums, rows] = spelled_product(trial, trial.feed(varied_rows(trial, shape)), matrix);
    const ValueId floats = trial.node("Cast", {sums}, {{"to", int64_t{1}}});
    const ValueId scaled =
        trial.node("Mul", {trial.node("Mul", {floats, rows.scales}),
                           trial.constant(random_floats(trial.random, {columns}, 1e-3F, 2e-3F))});
    const ValueId y =
        trial.node("Add", {scaled, trial.constant(random_floats(trial.random, {columns}))});
    trial.check({seed % 3 == 0 ? sums : y, rows.codes, rows.scales, rows.zero_points},
                {"quantize_rows", 0, 2});
  }
}

TEST_CASE("a spelling of rows that differs in a constant keeps its own meaning") {
  Trial trial(0);
  const Tensor x = varied_rows(trial, {9, 40});
  const Tensor matrix = random_bytes(trial.random, DataType::Int8, {40, 24});
  const Graph spelled = trial.finish({spelled_product(trial, trial.feed(x), matrix).first});
  const Tensor usual = Engine(spelled, {.threads = 1}).run({&x, 1})[0];
  int changes = 0;
  for (size_t i = 0; i < spelled.values.size(); ++i) {
    Graph graph = spelled;
    Tensor& constant = graph.values[i].constant;
    if (!constant.defined()) continue;
    CAPTURE(i);
    constant = constant.clone();
    if (constant.type() == DataType::Float32) {
      constant.values<float>()[0] += 0.25F;
    } else if (constant.type() == DataType::Int64) {
      constant.values<int64_t>()[0] = 1;
    } else {
      ++*static_cast<uint8_t*>(constant.data());
    }
    const Tensor expected = Engine(graph, {.threads = 1, .optimize = false}).run({&x, 1})[0];
    CHECK(identical(Engine(graph, {.threads = 1}).run({&x, 1})[0], expected));
    changes += !identical(expected, usual);
  }
  CHECK(changes >= 5);
}

}  // namespace octet::test
