#include "quant/emit/upgrade_resize.h"

#include <algorithm>

#include "quant/common/opsets.h"
#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

constexpr std::string_view kMapping = "coordinate_transformation_mode";

bool is_nearest(const Node& node) { return node.attributes.text("mode", "nearest") == "nearest"; }

/// Resize-10 rounds a position down on an axis that grows, and up on one that shrinks. Now a node
/// rounds one way, so where it may do both, another node does the shrinking first.
void keep_rounding(Editor& editor, Node& node) {
  const Tensor given = editor.constant(node.input(2));
  const std::vector<float> scales = given.defined() ? to_floats(given) : std::vector<float>{0, 2};
  if (std::ranges::none_of(scales, [](float s) { return s < 1; })) return;
  if (std::ranges::none_of(scales, [](float s) { return s > 1; }))
    return node.attributes.set("nearest_mode", std::string("ceil"));

  const ValueId result = node.output();
  const ValueId one = editor.add_constant(result, "_one", make_scalar(1.0F));
  Node first = node;
  first.name.clear();
  first.attributes.set("nearest_mode", std::string("ceil"));
  first.inputs[2] = editor.add("Min", {node.input(2), one}, result, "_shrinking");
  first.outputs = {editor.add_value(result, "_shrunk")};
  editor.set_input(node, 0, editor.add(std::move(first)).output());
  editor.set_input(node, 2, editor.add("Max", {node.input(2), one}, result, "_growing"));
}

void upgrade_asymmetric(Editor& editor, Node& node) {
  const bool only_grows = node.is("Upsample");
  ValueId scales = node.input(1);
  if (node.attributes.has("scales")) {
    const std::span<const float> listed = node.attributes.reals("scales");
    scales = editor.add_constant(
        node.output(), "_scales",
        make_tensor<float>({std::ssize(listed)}, {listed.begin(), listed.end()}));
    node.attributes.erase("scales");
  }
  node.op_type = "Resize";
  editor.set_inputs(node, {node.input(0), ValueId::None, scales});
  if (node.attributes.text("mode", "nearest") == "bilinear")
    node.attributes.set("mode", std::string("linear"));
  node.attributes.set(kMapping, std::string("asymmetric"));
  node.attributes.set("nearest_mode", std::string("floor"));
  if (is_nearest(node) && !(only_grows && !editor.constant(scales).defined()))
    keep_rounding(editor, node);
}

/// Its positions are those of half_pixel plus a half, which two of the roundings can take up.
void replace_tf_half_pixel(Node& node) {
  const std::string_view rounding = node.attributes.text("nearest_mode", "round_prefer_floor");
  if (!is_nearest(node) || (rounding != "floor" && rounding != "round_prefer_floor")) {
    fail(ErrorCode::Unsupported,
         "quantizing needs opset 13, which can stand in for tf_half_pixel_for_nn only where the "
         "nearest pixel is found by floor or round_prefer_floor");
  }
  node.attributes.set("nearest_mode",
                      std::string(rounding == "floor" ? "round_prefer_ceil" : "ceil"));
  node.attributes.set(kMapping, std::string("half_pixel"));
}

}  // namespace

void upgrade_resize(Editor& editor, Node& node) {
  if (!is_any(node, {"Resize", "Upsample"}) || node.opset < 7 || node.opset >= kQuantizedOpset)
    return;
  if (std::exchange(node.opset, kQuantizedOpset) < 11 || node.is("Upsample"))
    upgrade_asymmetric(editor, node);
  if (node.attributes.text(kMapping, "") == "tf_half_pixel_for_nn") replace_tf_half_pixel(node);
  // An input that is not wanted used to be empty, and is now omitted.
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Tensor constant = editor.constant(node.inputs[i]);
    if (constant.defined() && constant.size() == 0) editor.set_input(node, i, ValueId::None);
  }
}

}  // namespace octet::quant
