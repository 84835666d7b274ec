#include <algorithm>

#include "ops/op.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"
#include "runtime/tensor_values.h"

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

void gather_before_dequantize(Editor& editor, Node& node) {
  // A smaller table costs little as floats, and then needs no step but the Gather.
  constexpr size_t kLeastElements = 16 << 10;
  if (!node.is("Gather") || node.attributes.integer("axis", 0) != 0) return;
  const Node* source = dequantized_constant(editor, node.input(0));
  if (!source || source->attributes.has("block_size") || source->attributes.has("output_dtype"))
    return;
  const Tensor table = editor.constant(source->input(0));
  const Tensor scales = editor.constant(source->input(1));
  const Tensor zero_points = editor.constant(source->input(2));
  if (!is_8_bit(table.type()) || table.shape().size() != 2 || table.size() < kLeastElements ||
      scales.type() != DataType::Float32 || zero_points.type() != table.type() ||
      zero_points.shape() != scales.shape() || editor.constant(node.input(1)).defined()) {
    return;
  }
  const int64_t axis = source->attributes.integer("axis", 1);
  const bool by_row = axis == 0 && scales.shape() == Shape{table.shape()[0]};
  const bool by_column = axis == 1 && scales.shape() == Shape{table.shape()[1]};
  if (!by_row && !by_column && !scales.shape().empty()) return;

  const auto rows_of = [&](ValueId value) { return editor.add("Gather", {value, node.input(1)}); };
  const ValueId bytes = rows_of(source->input(0));
  if (scales.shape().empty()) {
    editor.add_into("DequantizeLinear", {bytes, source->input(1), source->input(2)}, node.outputs);
    return;
  }
  const auto parameter = [&](ValueId value) {
    if (by_column) return value;
    return rows_of(editor.add_constant(value, "column",
                                       editor.constant(value).reshaped({table.shape()[0], 1})));
  };
  const auto as_floats = [&](ValueId integers) {
    const ValueId one = editor.add_constant(integers, "scale", make_scalar(1.0F));
    return editor.add("DequantizeLinear", {integers, one});
  };
  const ValueId steps =
      editor.add("Sub", {as_floats(bytes), as_floats(parameter(source->input(2)))});
  editor.add_into("Mul", {steps, parameter(source->input(1))}, node.outputs);
}

}  // namespace octet
