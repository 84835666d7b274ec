#include "ops/passes/editor.h"

#include <doctest/doctest.h>

#include "test/support/graph_builder.h"

namespace octet {
namespace {

using Names = std::vector<std::string>;

Names op_types(const Graph& graph) {
  Names types;
  for (const Node& node : graph.nodes) types.push_back(node.op_type);
  return types;
}

/// Relu and Tanh of one input, each an output.
Graph two_branches() {
  test::GraphBuilder b;
  const ValueId x = b.input(DataType::Float32, {2});
  return b.finish({b.node("Relu", {x}), b.node("Tanh", {x})});
}

}  // namespace

TEST_CASE("a sweep keeps new nodes beside the node that they were added for") {
  Graph graph = two_branches();
  const ValueId x = graph.inputs[0];
  graph[x].name = "x#1";
  Editor editor(graph, 13);
  const ValueId early = editor.add("Abs", {x}, x, "_size");
  ValueId late = ValueId::None;
  editor.sweep([&](NodeId /*id*/, Node& node) {
    if (node.is("Relu")) {
      editor.set_input(node, 0, editor.add("Neg", {x}));
      late = editor.add("Exp", {x});
    } else {
      editor.set_input(node, 0, editor.add("Add", {late, early}));
    }
  });
  editor.finish();
  CHECK(op_types(graph) == Names{"Abs", "Neg", "Relu", "Exp", "Add", "Tanh"});
  CHECK(graph[early].name == "x#1_size");
  CHECK(graph.nodes[0].opset == 13);
}

TEST_CASE("what made a redirected output is removed") {
  Graph graph = two_branches();
  ValueId replacement = ValueId::None;
  Editor editor(graph, 13);
  editor.sweep([&](NodeId /*id*/, const Node& node) {
    if (!node.is("Relu")) return;
    replacement = editor.add("Abs", {node.input(0)});
    editor.redirect_output(node.output(), replacement);
  });
  editor.finish();
  CHECK(op_types(graph) == Names{"Abs", "Tanh"});
  CHECK(graph.outputs[0] == replacement);
}

}  // namespace octet
