#include "ops/passes/quantized_weights.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "ops/op.h"
#include "ops/passes/qdq.h"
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

// A Q or DQ with one constant scale and zero point for each channel.
struct ChannelGrids {
  std::vector<float> scales;
  std::vector<float> zero_points;
  DataType type = DataType::Undefined;
  bool operator==(const ChannelGrids&) const = default;
};

std::optional<ChannelGrids> channel_grids(const Editor& editor, const Node* node, int64_t rank) {
  if (!node || node->attributes.has("block_size")) return std::nullopt;
  const Tensor scales = editor.constant(node->input(1));
  const Tensor zero_points = editor.constant(node->input(2));
  const int64_t axis = node->attributes.integer("axis", 1);
  if ((axis != 1 && axis != 1 - rank) || scales.type() != DataType::Float32 ||
      scales.shape().size() != 1 || !is_8_bit(zero_points.type()) ||
      zero_points.shape() != scales.shape()) {
    return std::nullopt;
  }
  return ChannelGrids{to_floats(scales), to_floats(zero_points), zero_points.type()};
}

// The bounds of a Relu, or of a Clip with constant ones.
std::optional<std::pair<float, float>> clamp_bounds(const Editor& editor, const Node* node) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (node && node->is("Relu")) return std::pair(0.0F, kInfinity);
  if (!node || !node->is("Clip")) return std::nullopt;
  float bounds[] = {node->attributes.real("min", -kInfinity),
                    node->attributes.real("max", kInfinity)};
  for (size_t i = 0; i < 2; ++i) {
    if (node->input(i + 1) == ValueId::None) continue;
    const Tensor bound = editor.constant(node->input(i + 1));
    if (bound.size() != 1) return std::nullopt;
    bounds[i] = static_cast<float>(number_at(bound));
  }
  return std::pair(bounds[0], bounds[1]);
}

// `value` in steps of each channel's scale. The division goes before a Relu, or before a Clip whose
// upper bound no channel's range reaches, so that it can join the affine map of the layer before.
ValueId divide_channels(Editor& editor, ValueId value, const ChannelGrids& grids, int64_t rank) {
  Shape shape{std::ssize(grids.scales)};
  shape.resize(rank - 1, 1);
  const ValueId scales = editor.add_constant(value, "scales", make_tensor(shape, grids.scales));

  const Node* clamp = editor.producer(value);
  const auto bounds = clamp_bounds(editor, clamp);
  bool commutes = bounds && bounds->first == 0;
  const float top = grids.type == DataType::UInt8 ? 255 : 127;
  for (size_t c = 0; commutes && c < grids.scales.size(); ++c) {
    commutes = bounds->second / grids.scales[c] > top - grids.zero_points[c] - 0.5F;
  }
  if (!commutes) return editor.add("Div", {value, scales});
  return editor.add("Relu", {editor.add("Div", {clamp->input(0), scales})});
}

// A DQ of the same integer weights whose scales also hold those of their input channels.
ValueId rescale_weights(Editor& editor, const Node& weights, const std::vector<float>& factors) {
  const int64_t channels = editor.constant(weights.input(0)).shape()[0];
  const Tensor old_scales = editor.constant(weights.input(1));
  const Tensor old_zero_points = editor.constant(weights.input(2));
  std::vector<float> scales(channels);
  Tensor zero_points(old_zero_points.type(), {channels});
  for (size_t c = 0; c < scales.size(); ++c) {
    const size_t old = old_scales.size() == 1 ? 0 : c;
    scales[c] = old_scales.values<float>()[old] * factors[c / (scales.size() / factors.size())];
    static_cast<char*>(zero_points.data())[c] =
        static_cast<const char*>(old_zero_points.data())[old];
  }
  const ValueId data = weights.input(0);
  return editor.add("DequantizeLinear",
                    {data, editor.add_constant(data, "scale", make_tensor({channels}, scales)),
                     editor.add_constant(data, "zero_point", zero_points)},
                    {{"axis", int64_t{0}}});
}

// Whether a DQ of a constant has 8-bit parameters for the whole tensor or for each row.
bool is_scaled_by_row(const Editor& editor, const Node& weights, int64_t rows) {
  const Tensor scales = editor.constant(weights.input(1));
  const Tensor zero_points = editor.constant(weights.input(2));
  return scales.type() == DataType::Float32 && is_8_bit(zero_points.type()) &&
         zero_points.shape() == scales.shape() && !weights.attributes.has("block_size") &&
         (scales.shape().empty() ||
          (scales.shape() == Shape{rows} && weights.attributes.integer("axis", 1) == 0));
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
  if (!is_any(node, {"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})) return;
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

void fold_input_channel_scales(Editor& editor, Node& conv) {
  if (!conv.is("Conv")) return;
  const Node* weights = dequantized_constant(editor, conv.input(1));
  const Node* dequantize = editor.producer(conv.input(0), "DequantizeLinear");
  if (!weights || !dequantize) return;
  const Shape shape = editor.constant(weights->input(0)).shape();
  const int64_t rank = std::ssize(shape);
  const int64_t groups = conv.attributes.integer("group", 1);
  if (rank < 3 || shape[1] != 1 || groups < 1 || shape[0] % groups != 0 ||
      !is_scaled_by_row(editor, *weights, shape[0])) {
    return;
  }
  const Node* quantize = editor.producer(dequantize->input(0), "QuantizeLinear");
  const auto grids = channel_grids(editor, dequantize, rank);
  if (!grids || std::ssize(grids->scales) != groups ||
      channel_grids(editor, quantize, rank) != grids) {
    return;
  }
  const std::vector<float>& zero_points = grids->zero_points;
  if (std::count(zero_points.begin(), zero_points.end(), zero_points[0]) != groups) return;

  const Grid unit{1, static_cast<int>(zero_points[0]), grids->type};
  const ValueId steps = divide_channels(editor, quantize->input(0), *grids, rank);
  editor.set_input(conv, 0, add_dequantize(editor, add_quantize(editor, steps, unit), unit));
  editor.set_input(conv, 1, rescale_weights(editor, *weights, grids->scales));
}

}  // namespace octet
