// Fused operators expand into some that are newer than their model. Raising the whole model would
// change how its other nodes are spelled, so these few are lowered instead.

#include "ops/passes/editor.h"
#include "quant/emit/prepare.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

constexpr int kLayerNormalizationOpset = 17;
constexpr int kAxesAsInputOpset = 18;
constexpr int kRmsAndRotaryOpset = 23;

/// In the spelling that runtimes fuse again.
void spell_normalization(Editor& editor, const Node& node, int opset) {
  const bool centered = node.is("LayerNormalization");
  const ValueId x = node.input(0), result = node.output();
  const auto add = [&](const std::string& op_type, std::vector<ValueId> inputs,
                       std::string_view suffix, Attributes attributes = {}) {
    return editor.add(op_type, std::move(inputs), result, suffix, std::move(attributes));
  };
  const auto mean_of = [&](ValueId value, const std::string& suffix) {
    const std::vector<int64_t> last = {-1};
    if (opset < kAxesAsInputOpset) return add("ReduceMean", {value}, suffix, {{"axes", last}});
    const ValueId axes = editor.add_constant(result, suffix + "_axes", make_tensor({1}, last));
    return add("ReduceMean", {value, axes}, suffix);
  };
  ValueId epsilon =
      editor.add_constant(result, "_epsilon", make_scalar(node.attributes.real("epsilon", 1e-5f)));
  if (const Tensor gain = editor.constant(node.input(1));
      gain.defined() && gain.type() != DataType::Float32) {
    epsilon = add("Cast", {epsilon}, "_typed_epsilon", {{"to", static_cast<int64_t>(gain.type())}});
  }

  const int64_t axis = node.attributes.integer("axis", -1);
  const ValueId rows = axis == -1 ? x : add("Flatten", {x}, "_rows", {{"axis", axis}});
  const ValueId mean = centered ? mean_of(rows, "_mean") : ValueId::None;
  const ValueId deviations = centered ? add("Sub", {rows, mean}, "_centered") : rows;
  const ValueId two = editor.add_constant(result, "_two", make_scalar(2.f));
  const ValueId variance = mean_of(add("Pow", {deviations, two}, "_squares"), "_variance");
  const ValueId root = add("Sqrt", {add("Add", {variance, epsilon}, "_padded")}, "_deviation");
  ValueId y = add("Div", {deviations, root}, "_normalized");
  if (axis != -1) y = add("Reshape", {y, add("Shape", {x}, "_shape")}, "_unflattened");

  if (node.output(1) != ValueId::None) editor.add_into("Identity", {mean}, {node.output(1)});
  if (node.output(2) != ValueId::None) editor.add_into("Reciprocal", {root}, {node.output(2)});
  if (node.input(2) == ValueId::None) {
    editor.add_into("Mul", {y, node.input(1)}, {result});
  } else {
    editor.add_into("Add", {add("Mul", {y, node.input(1)}, "_scaled"), node.input(2)}, {result});
  }
}

}  // namespace

void spell_newer_operator(Editor& editor, Node& node, int opset) {
  // Only ONNX Runtime's operators come to this, so the file has needed their domain all along.
  if (node.is("RotaryEmbedding") && opset < kRmsAndRotaryOpset) {
    node.domain = kMicrosoftDomain;
    node.opset = 1;
    editor.set_inputs(node, {node.input(0), node.input(3), node.input(1), node.input(2)});
  }
  if (is_any(node, {"ReduceMin", "ReduceMax"}) && opset >= kAxesAsInputOpset &&
      node.attributes.has("axes")) {
    const auto listed = node.attributes.integers("axes");
    const Tensor axes = make_tensor<int64_t>({std::ssize(listed)}, {listed.begin(), listed.end()});
    editor.set_input(node, 1, editor.add_constant(node.output(), "_axes", axes));
    node.attributes.erase("axes");
  }
  const bool has_statistics = node.output(1) != ValueId::None || node.output(2) != ValueId::None;
  if ((node.is("RMSNormalization") && opset < kRmsAndRotaryOpset) ||
      (node.is("LayerNormalization") && opset < kLayerNormalizationOpset &&
       (!has_statistics || node.attributes.integer("axis", -1) == -1))) {
    if (node.output() != ValueId::None && node.input(0) != ValueId::None)
      spell_normalization(editor, node, opset);
  }
}

}  // namespace octet::quant
