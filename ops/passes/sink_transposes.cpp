#include <algorithm>
#include <numeric>

#include "ops/common/shapes.h"
#include "ops/op.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

using Permutation = std::vector<int64_t>;

Permutation identity(size_t rank) {
  Permutation perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

// Empty unless the node is a Transpose with an explicit, valid permutation.
Permutation permutation_of(const Node* node) {
  if (!node || !node->is("Transpose") || node->input(0) == ValueId::None) return {};
  const auto perm = node->attributes.integers("perm");
  if (perm.size() > Shape::kMaxRank) return {};
  const Permutation axes = identity(perm.size());
  const bool valid = std::is_permutation(perm.begin(), perm.end(), axes.begin());
  return valid ? Permutation(perm.begin(), perm.end()) : Permutation();
}

Permutation inverse(const Permutation& perm) {
  Permutation result(perm.size());
  for (size_t i = 0; i < perm.size(); ++i) result[perm[i]] = static_cast<int64_t>(i);
  return result;
}

void merge_transposes(Editor& editor, Node& second) {
  const Node* first = editor.producer(second.input(0));
  const Permutation before = permutation_of(first);
  Permutation perm = permutation_of(&second);
  if (perm.empty() || perm.size() != before.size()) return;
  for (int64_t& axis : perm) axis = before[axis];
  second.attributes.set("perm", perm);
  editor.set_input(second, 0, first->input(0));
  if (perm == identity(perm.size())) editor.redirect(second.output(), second.input(0));
}

// How many leading inputs the operator treats element by element; 0 for other operators.
size_t elementwise_inputs(const Editor& editor, const Node& node) {
  if (node.opset < 7 || node.outputs.size() != 1) return 0;
  if (node.is("Clip") || grid_of(editor, &node)) return 1;  // The others are scalars.
  return node.is("Concat") || has_trait(node, Trait::Arithmetic) ? node.inputs.size() : 0;
}

// The constant as it broadcasts against a tensor that `perm` has not transposed yet.
Tensor untransposed(const Tensor& constant, const Permutation& perm) {
  const Shape shape =
      joined(filled_shape(perm.size() - constant.shape().size(), 1), constant.shape());
  const Node transpose{
      "Transpose", {ValueId{}}, {ValueId{}}, {{"perm", inverse(perm)}}, kRewriteOpset};
  const Tensor input = constant.reshaped(shape);
  return evaluate(transpose, std::span(&input, 1))[0];
}

// Whether the operand can be had in its layout before `perm` at no cost.
bool is_free_to_untranspose(const Editor& editor, ValueId value, const Permutation& perm) {
  if (permutation_of(editor.producer(value)) == perm) return true;
  const Node* dequantize = dequantized_constant(editor, value);
  const Tensor constant =
      editor.constant(grid_of(editor, dequantize) ? dequantize->input(0) : value);
  return constant.defined() && constant.shape().size() <= perm.size();
}

ValueId untranspose(Editor& editor, ValueId value, const Permutation& perm) {
  if (const Node* transpose = editor.producer(value, "Transpose")) return transpose->input(0);
  if (const Node* dequantize = dequantized_constant(editor, value)) {
    const Grid grid = *grid_of(editor, dequantize);
    return add_dequantize(editor, untranspose(editor, dequantize->input(0), perm), grid);
  }
  const Tensor constant = editor.constant(value);
  if (constant.shape().empty()) return value;
  return editor.add_constant(value, "transposed", untransposed(constant, perm));
}

// Only the conversion from channels first to channels last is sunk. The opposite one would be
// pushed against the next Conv, and others, as in attention, have nothing to cancel with.
bool is_to_channels_last(const Permutation& perm) {
  if (perm.size() < 4) return false;
  Permutation wanted = identity(perm.size());
  std::rotate(wanted.begin() + 1, wanted.begin() + 2, wanted.end());
  return perm == wanted;
}

bool untranspose_concat_axis(Node& concat, const Permutation& perm) {
  const int64_t rank = std::ssize(perm);
  const int64_t axis = concat.attributes.integer("axis");
  if (axis < -rank || axis >= rank) return false;
  concat.attributes.set("axis", perm[(axis + rank) % rank]);
  return true;
}

bool untranspose_pads(Editor& editor, Node& pad, const Permutation& perm) {
  const Tensor amounts = editor.constant(pad.input(1));
  if (amounts.type() != DataType::Int64 || amounts.size() != 2 * perm.size() ||
      pad.input(3) != ValueId::None) {
    return false;
  }
  std::vector<int64_t> moved(amounts.size());
  for (size_t i = 0; i < moved.size(); ++i) {
    moved[i - i % perm.size() + perm[i % perm.size()]] = amounts.values<int64_t>()[i];
  }
  editor.set_input(
      pad, 1,
      editor.add_constant(pad.input(1), "transposed", make_tensor({std::ssize(moved)}, moved)));
  return true;
}

// Makes a reduction over the spatial axes of a channels-last tensor one over those of its source.
bool untranspose_pooled_axes(Editor& editor, Node& reduction, const Permutation& perm) {
  const Tensor given = editor.constant(reduction.input(1));
  const auto listed = given.type() == DataType::Int64 ? given.values<int64_t>()
                                                      : reduction.attributes.integers("axes");
  Permutation axes(listed.begin(), listed.end());
  for (int64_t& axis : axes) axis += axis < 0 ? std::ssize(perm) : 0;
  std::sort(axes.begin(), axes.end());
  const Permutation all = identity(perm.size());
  if (!std::equal(axes.begin(), axes.end(), all.begin() + 1, all.end() - 1)) return false;
  axes.assign(all.begin() + 2, all.end());
  if (given.defined()) {
    const Tensor moved = make_tensor({std::ssize(axes)}, axes);
    editor.set_input(reduction, 1, editor.add_constant(reduction.input(1), "transposed", moved));
  } else {
    reduction.attributes.set("axes", axes);
  }
  return true;
}

}  // namespace

void sink_transpose(Editor& editor, Node& node) {
  if (node.is("Transpose")) return merge_transposes(editor, node);
  const bool reduces = is_any(node, {"ReduceMean", "ReduceMax"});
  const size_t count = node.is("Pad") || reduces ? 1 : elementwise_inputs(editor, node);
  if (count == 0 || node.output() == ValueId::None) return;
  Permutation perm = permutation_of(editor.producer(node.input(0)));
  if (perm.empty() && count > 1) perm = permutation_of(editor.producer(node.input(1)));
  if (!is_to_channels_last(perm)) return;
  for (size_t i = 0; i < count; ++i) {
    if (!is_free_to_untranspose(editor, node.input(i), perm)) return;
  }
  if (node.is("Concat") && !untranspose_concat_axis(node, perm)) return;
  if (node.is("Pad") && !untranspose_pads(editor, node, perm)) return;
  if (reduces && !untranspose_pooled_axes(editor, node, perm)) return;

  for (size_t i = 0; i < count; ++i) {
    editor.set_input(node, i, untranspose(editor, node.input(i), perm));
  }
  if (reduces && node.attributes.integer("keepdims", 1) == 0) return;
  // A new node, so that other rules see it once the Transposes before it are gone.
  Node moved = node;
  moved.outputs = {editor.add_value(node.output(), "channels_first")};
  const ValueId result = editor.add(std::move(moved)).output();
  editor.add({"Transpose", {result}, {node.output()}, {{"perm", perm}}, node.opset});
}

}  // namespace octet
