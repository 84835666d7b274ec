#include <algorithm>

#include "ops/common/elements.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"
#include "ops/patterns/match_activation.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// A Q or DQ with one constant scale and zero point for each channel.
struct ChannelGrids {
  std::vector<float> scales;
  std::vector<float> zero_points;
  DataType type = DataType::Undefined;
  bool operator==(const ChannelGrids&) const = default;
};

std::optional<ChannelGrids> channel_grids(const Editor& editor, const Node* node, int64_t rank) {
  if (!node || node->input(0) == ValueId::None || node->attributes.has("block_size")) {
    return std::nullopt;
  }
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

ValueId add_channel_constant(Editor& editor, ValueId after, const std::vector<float>& values,
                             int64_t rank) {
  Shape shape{std::ssize(values)};
  shape.resize(rank - 1, 1);
  return editor.add_constant(after, "channels", make_tensor(shape, values));
}

// `value` in steps of each channel's scale. The division goes before a Relu, or before a Clip whose
// upper bound no channel's range reaches, so that it can join the affine map of the layer before.
ValueId divide_channels(Editor& editor, ValueId value, const ChannelGrids& grids, int64_t rank) {
  const ValueId scales = add_channel_constant(editor, value, grids.scales, rank);
  const Node* clamp = editor.producer(value);
  const auto bounds = clamp ? clamp_bounds(editor.graph(), *clamp) : std::nullopt;
  bool commutes = bounds && bounds->low == 0;
  const float top = grids.type == DataType::UInt8 ? 255 : 127;
  for (size_t c = 0; commutes && c < grids.scales.size(); ++c) {
    commutes = bounds->high / grids.scales[c] > top - grids.zero_points[c] - 0.5F;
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
    store(zero_points, static_cast<int64_t>(c), number_at(old_zero_points, old));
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

bool has_explicit_pads(const Node& conv, int64_t rank) {
  const auto pads = conv.attributes.integers("pads");
  return conv.attributes.text("auto_pad", "NOTSET") == "NOTSET" &&
         (pads.empty() || std::ssize(pads) == 2 * (rank - 2)) &&
         std::ranges::all_of(pads, [](int64_t pad) { return pad >= 0; });
}

// Takes the padding away from the Conv and applies it to `value`.
ValueId pad_ahead(Editor& editor, Node& conv, ValueId value) {
  const auto pads = conv.attributes.integers("pads");
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) return value;
  std::vector<int64_t> amounts(pads.begin(), pads.end());
  amounts.insert(amounts.begin() + std::ssize(pads) / 2, 2, 0);
  amounts.insert(amounts.begin(), 2, 0);
  conv.attributes.erase("pads");
  const Tensor tensor = make_tensor({std::ssize(amounts)}, amounts);
  return editor.add("Pad", {value, editor.add_constant(value, "pads", tensor)});
}

// Subtracts from the Conv's result what adding `offsets` to its input channels contributes.
void cancel_offsets(Editor& editor, Node& conv, const std::vector<float>& offsets) {
  const Node& weights = *editor.producer(conv.input(1));
  const Tensor integers = editor.constant(weights.input(0));
  const Tensor scales = editor.constant(weights.input(1));
  const Tensor zero_points = editor.constant(weights.input(2));
  std::vector<float> excess(scales.size());
  const size_t taps = integers.size() / excess.size();
  for (size_t c = 0; c < excess.size(); ++c) {
    double sum = 0;
    for (size_t i = 0; i < taps; ++i)
      sum += number_at(integers, c * taps + i) - number_at(zero_points, c);
    excess[c] = static_cast<float>(sum * number_at(scales, c) *
                                   offsets[c / (excess.size() / offsets.size())]);
  }
  const ValueId output = conv.output();
  editor.set_output(conv, 0, editor.add_value(output, "offset"));
  const ValueId operand =
      add_channel_constant(editor, output, excess, std::ssize(integers.shape()));
  editor.add({"Sub", {conv.output(), operand}, {output}, {}, kRewriteOpset});
}

}  // namespace

void fold_input_channel_scales(Editor& editor, Node& conv) {
  if (!conv.is("Conv") || conv.output() == ValueId::None) return;
  const Node* weights = dequantized_constant(editor, conv.input(1));
  const Node* dequantize = editor.producer(conv.input(0), "DequantizeLinear");
  if (!weights || !dequantize) return;
  const Shape shape = editor.constant(weights->input(0)).shape();
  const int64_t rank = std::ssize(shape);
  const int64_t groups = conv.attributes.integer("group", 1);
  if (rank < 3 || shape.elements() == 0 || shape[1] != 1 || groups < 1 || shape[0] % groups != 0 ||
      !is_scaled_by_row(editor, *weights, shape[0])) {
    return;
  }
  const Node* quantize = editor.producer(dequantize->input(0), "QuantizeLinear");
  const auto grids = channel_grids(editor, dequantize, rank);
  if (!grids || std::ssize(grids->scales) != groups ||
      channel_grids(editor, quantize, rank) != grids) {
    return;
  }
  // The first channel's zero point serves all, and the others add the difference to their values.
  const Grid unit{1, static_cast<int>(grids->zero_points[0]), grids->type};
  std::vector<float> offsets = grids->zero_points;
  for (float& offset : offsets) offset -= grids->zero_points[0];
  const bool has_offsets = std::count(offsets.begin(), offsets.end(), 0.0F) != groups;
  if (has_offsets && !has_explicit_pads(conv, rank)) return;

  editor.set_input(conv, 1, rescale_weights(editor, *weights, grids->scales));
  ValueId steps = divide_channels(editor, quantize->input(0), *grids, rank);
  if (has_offsets) {
    // The border needs the offsets too.
    steps = editor.add("Add", {pad_ahead(editor, conv, steps),
                               add_channel_constant(editor, steps, offsets, rank)});
    cancel_offsets(editor, conv, offsets);
  }
  editor.set_input(conv, 0, add_dequantize(editor, add_quantize(editor, steps, unit), unit));
}

}  // namespace octet
