#include <algorithm>

#include "ops/params/sequence.h"
#include "ops/passes/editor.h"
#include "ops/passes/fold_into_weights.h"
#include "ops/passes/folding.h"
#include "ops/passes/passes.h"
#include "ops/passes/quantization_rules.h"
#include "ops/passes/unroll_sequences.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/graph/uses.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

bool fold_constants(Editor& editor, Node& node, ConstantFolder& folder) {
  if (makes_container(node)) return false;
  const OpDef* op = find_op(node);
  const auto inputs = op ? input_infos(editor.graph(), node) : std::nullopt;
  if (!inputs || !ConstantFolder::is_foldable(node, *op, *inputs)) return false;
  std::vector<Tensor> results;
  try {
    std::vector<TensorInfo> outputs(node.outputs.size());
    op->infer({node, *inputs, outputs});
    results = folder.fold(node, *op, *inputs, outputs);
  } catch (const Error&) {
    return false;  // It may lie in a branch that is never taken; planning it reports the error.
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i) != ValueId::None) editor.set_constant(node.output(i), std::move(results[i]));
  }
  return !results.empty();
}

// CastLike reads only the type of its second input.
void resolve_cast_like(Editor& editor, Node& node) {
  if (!node.is("CastLike") || editor.type(node.input(1)) == DataType::Undefined) return;
  node.op_type = "Cast";
  node.attributes.set("to", static_cast<int64_t>(editor.type(node.input(1))));
  editor.set_inputs(node, {node.input(0)});
}

// PyTorch's x + zeros_like(x), whose zeros would be made anew for each shape.
void drop_added_zeros(Editor& editor, Node& node) {
  if (!node.is("Add") || node.inputs.size() != 2) return;
  for (const ValueId x : {node.input(0), node.input(1)}) {
    const Node* fill = editor.producer(other_input(node, x), "ConstantOfShape");
    const Node* shape = fill ? editor.producer(fill->input(0), "Shape") : nullptr;
    if (!shape || shape->input(0) != x || !shape->attributes.entries().empty()) continue;
    if (fill->attributes.has("value")) {
      const Tensor& value = fill->attributes.tensor("value");
      if (value.size() != 1 || number_at(value) != 0) continue;
    }
    node.op_type = "Identity";
    return editor.set_inputs(node, {x});
  }
}

bool is_identity(const Editor& editor, const Node& node) {
  if (node.input(0) == ValueId::None || node.output() == ValueId::None) return false;
  if (node.is("Dropout")) {
    const Tensor training = editor.constant(node.input(2));
    return !editor.is_used(node.output(1)) &&
           (node.input(2) == ValueId::None || (training.size() == 1 && number_at(training) == 0));
  }
  if (node.inputs.size() != 1 || node.outputs.size() != 1) return false;
  if (node.is("Cast")) {
    const DataType type = editor.type(node.input(0));
    return type != DataType::Undefined && type == editor.type(node.output());
  }
  return is_any(node, {"Identity", "Sum"});
}

// The graph's inputs and outputs keep their names, so a node that joins two of them stays.
void bypass(Editor& editor, Node& node) {
  const ValueId input = node.input(0);
  const ValueId output = node.output();
  Node* producer = editor.producer(input);
  if (!editor.exposed(output)) {
    editor.redirect(output, input);
  } else if (producer && producer->output() == input && !editor.exposed(input)) {
    editor.set_output(*producer, 0, output);
    editor.redirect(input, output);
  }
}

// Replaces the subgraph's captures for which `keep` is false with the outer constant, if any.
void drop_captures(Editor& editor, Node& node, const std::vector<bool>& keep) {
  const size_t own = node.inputs.size() - node.captures;
  edit_bodies(node, [&](Graph& subgraph) {
    const std::vector<ValueId> captures(subgraph.inputs.end() - std::ssize(keep),
                                        subgraph.inputs.end());
    subgraph.inputs.resize(subgraph.inputs.size() - keep.size());
    for (size_t i = 0; i < keep.size(); ++i) {
      if (keep[i]) {
        subgraph.inputs.push_back(captures[i]);
      } else if (editor.graph().constant(node.inputs[own + i])) {
        subgraph[captures[i]] = editor.graph()[node.inputs[own + i]];
      }
    }
  });
  std::vector<ValueId> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (i < own || keep[i - own]) inputs.push_back(node.inputs[i]);
  }
  node.captures = inputs.size() - own;
  editor.set_inputs(node, inputs);
}

std::vector<bool> captures_in_use(const Node& node) {
  std::vector<bool> used(node.captures);
  for (const auto& body : bodies_of(node)) {
    const Uses uses(*body);
    const auto captures = std::span(body->inputs).last(node.captures);
    for (size_t i = 0; i < used.size(); ++i) {
      if (uses.exposed(captures[i]) || !uses.consumers(captures[i]).empty()) used[i] = true;
    }
  }
  return used;
}

void simplify_subgraphs(Editor& editor, Node& node) {
  std::vector<bool> variable;
  for (const ValueId capture : std::span(node.inputs).last(node.captures)) {
    variable.push_back(!editor.graph().constant(capture));
  }
  drop_captures(editor, node, variable);
  edit_bodies(node, simplify);
  drop_captures(editor, node, captures_in_use(node));
}

bool inline_constant_if(Editor& editor, Node& node) {
  const Tensor condition = editor.constant(node.input(0));
  if (!node.is("If") || condition.type() != DataType::Bool || condition.size() != 1) return false;
  const Graph& branch =
      node.attributes.graph(number_at(condition) != 0 ? "then_branch" : "else_branch");
  if (branch.inputs.size() != node.captures || node.inputs.size() != node.captures + 1 ||
      branch.outputs.size() != node.outputs.size()) {
    return false;
  }

  std::vector<ValueId> outer(branch.values.size(), ValueId::None);
  for (size_t i = 0; i < node.captures; ++i) outer[index_of(branch.inputs[i])] = node.inputs[i + 1];
  const auto move_out = [&](ValueId inner) {
    if (inner == ValueId::None) return inner;
    ValueId& id = outer[index_of(inner)];
    if (id == ValueId::None) {
      id = editor.add_value(branch[inner].name);
      if (const Tensor* constant = branch.constant(inner)) editor.set_constant(id, *constant);
    }
    return id;
  };
  for (Node copy : branch.nodes) {
    std::transform(copy.inputs.begin(), copy.inputs.end(), copy.inputs.begin(), move_out);
    std::transform(copy.outputs.begin(), copy.outputs.end(), copy.outputs.begin(), move_out);
    editor.add(std::move(copy));
  }
  for (size_t i = 0; i < branch.outputs.size(); ++i) {
    editor.add({"Identity", {move_out(branch.outputs[i])}, {node.outputs[i]}, {}, node.opset});
  }
  return true;
}

}  // namespace

void simplify(Graph& graph) {
  ConstantFolder folder;
  rewrite(graph, [&](Editor& editor, Node& node) {
    if (has_bodies(node)) {
      if (!inline_constant_if(editor, node)) simplify_subgraphs(editor, node);
      return;
    }
    resolve_cast_like(editor, node);
    drop_added_zeros(editor, node);
    if (is_identity(editor, node)) {
      bypass(editor, node);
    } else if (!fold_constants(editor, node, folder)) {
      unroll_sequence(editor, node);
      sink_transpose(editor, node);
      fold_pad(editor, node);
      fold_channel_affine(editor, node);
    }
  });
  remove_dead_nodes(graph);
}

}  // namespace octet
