#include <algorithm>

#include "ops/op.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"

namespace octet {
namespace {

// The node's result if its first input were `first`; undefined unless its others are constant.
Tensor evaluate_on(const Editor& editor, const Node& node, Tensor first) {
  if (!first.defined() || node.outputs.size() != 1) return {};
  std::vector<Tensor> inputs{std::move(first)};
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    inputs.push_back(editor.constant(input));
    if (input != ValueId::None && !inputs.back().defined()) return {};
  }
  return evaluate(node, inputs)[0];
}

// The axis of `after` that holds what `axis` of `before` held, if reshaping keeps it whole.
std::optional<int64_t> axis_after_reshape(const Shape& before, int64_t axis, const Shape& after) {
  int64_t outer = Shape(std::span(before.begin(), axis)).elements();
  for (int64_t i = 0; i < std::ssize(after); ++i) {
    if (outer == 1 && after[i] == before[axis]) return i;
    if (after[i] == 0 || outer % after[i] != 0) break;
    outer /= after[i];
  }
  return std::nullopt;
}

int64_t axis_after_transpose(const Node& transpose, int64_t axis, int64_t rank) {
  const auto perm = transpose.attributes.integers("perm");
  return perm.empty() ? rank - 1 - axis : std::find(perm.begin(), perm.end(), axis) - perm.begin();
}

}  // namespace

void fold_quantized_constant(Editor& editor, Node& node) {
  if (!node.is("QuantizeLinear")) return;
  Tensor real = editor.constant(node.input(0));
  if (const Node* source = dequantized_constant(editor, node.input(0))) {
    real = evaluate_on(editor, *source, editor.constant(source->input(0)));
  }
  const Tensor result = evaluate_on(editor, node, real);
  if (result.defined()) editor.set_constant(node.output(), result);
}

void fold_through_dequantize(Editor& editor, Node& node) {
  if (!node.is("Transpose") && !has_trait(node, Trait::Reshapes)) return;
  const Node* source = dequantized_constant(editor, node.input(0));
  if (!source || source->attributes.has("block_size")) return;
  const Tensor before = editor.constant(source->input(0));
  const Tensor scale = editor.constant(source->input(1));
  const Tensor after = scale.defined() ? evaluate_on(editor, node, before) : Tensor();
  if (!after.defined()) return;

  Node folded = *source;
  if (scale.size() != 1) {
    const int64_t rank = std::ssize(before.shape());
    const int64_t axis = source->attributes.integer("axis", 1);
    if (axis < 0 || axis >= rank) return;
    const auto moved = node.is("Transpose")
                           ? axis_after_transpose(node, axis, rank)
                           : axis_after_reshape(before.shape(), axis, after.shape());
    if (!moved) return;
    folded.attributes.set("axis", *moved);
  }
  folded.inputs[0] = editor.add_constant(source->input(0), node.op_type, after);
  folded.outputs = node.outputs;
  editor.add(std::move(folded));
}

}  // namespace octet
