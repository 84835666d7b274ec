#include "test/ops/passes/fixture.h"

#include <set>

namespace octet::test {

std::string PassFixture::ops(const Graph& graph) {
  std::string text;
  const auto append = [&](const std::string& name) { text += text.empty() ? name : " " + name; };
  // Weights are listed just before their first reader, wherever the graph has them.
  std::set<ValueId> unlisted_weights;
  for (const Node& node : graph.nodes) {
    if (node.is("DequantizeLinear") && graph.constant(node.input(0))) {
      unlisted_weights.insert(node.output());
      continue;
    }
    for (const ValueId input : node.inputs) {
      if (unlisted_weights.erase(input) > 0) append("W");
    }
    append(node.is("QuantizeLinear") ? "Q" : node.is("DequantizeLinear") ? "DQ" : node.op_type);
  }
  for (size_t i = 0; i < unlisted_weights.size(); ++i) append("W");
  return text;
}

void PassFixture::prepare(Graph& graph) {
  expand_operators(graph);
  simplify(graph);
  normalize_quantization(graph);
}

ValueId PassFixture::weights(const Shape& shape, int64_t axis) {
  const ValueId data = constant(random_bytes(random, DataType::Int8, shape));
  return node("DequantizeLinear", {data, noise({shape[axis]}, 0.001F, 0.004F)}, {{"axis", axis}});
}

std::vector<Tensor> PassFixture::random_inputs(const Graph& graph) {
  std::vector<Tensor> inputs;
  for (const ValueId id : graph.inputs) {
    const Value& input = graph[id];
    if (input.type == DataType::Float32) {
      inputs.push_back(random_floats(random, *input.shape));
    } else if (input.type == DataType::Bool) {
      inputs.emplace_back(input.type, *input.shape);
    } else {
      inputs.push_back(random_bytes(random, input.type, *input.shape));
    }
  }
  return inputs;
}

Graph PassFixture::apply(void (*pass)(Graph&), const Graph& graph, double tolerance) {
  Graph result = graph;
  pass(result);
  REQUIRE(result.inputs == graph.inputs);
  REQUIRE(result.outputs == graph.outputs);
  const std::vector<Tensor> inputs = random_inputs(graph);
  const std::vector<Tensor> before = evaluate(graph, inputs);
  const std::vector<Tensor> after = evaluate(result, inputs);
  for (size_t i = 0; i < before.size(); ++i) {
    CHECK(max_difference(before[i], after[i]) <= tolerance);
    CHECK(result[result.outputs[i]].name == graph[graph.outputs[i]].name);
  }
  return result;
}

}  // namespace octet::test
