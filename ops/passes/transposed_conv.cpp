// Along an axis, output `s q + phase` of a transposed convolution is the sum over d of
// `x[q + d] w[phase + pad - s d]`. So each phase is a plain convolution, with zeros for the taps
// that fall outside the filter.

#include <algorithm>

#include "ops/common/runs.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"

namespace octet {
namespace {

using Integers = std::vector<int64_t>;

/// With more taps than this for each real one, the fp32 kernel is as fast.
constexpr int64_t kMostWaste = 4;
/// Far above any real stride or pad; it keeps the arithmetic here from overflowing.
constexpr int64_t kLargestAttribute = 1 << 10;

/// The plain convolution's window along one axis.
struct PhaseWindow {
  int64_t stride;
  int64_t source_pad;
  int64_t kernel;
  int64_t pad_begin;
  int64_t pad_end;

  int64_t source_tap(int64_t phase, int64_t tap) const {
    return phase + source_pad - stride * (tap - pad_begin);
  }
};

/// Nothing if the attribute is malformed, which planning the ConvTranspose will report.
std::optional<Integers> list_of(const Node& node, std::string_view name, const Integers& fallback) {
  const auto given = node.attributes.integers(name);
  if (given.empty()) return fallback;
  const auto sane = [](int64_t value) { return value >= 0 && value <= kLargestAttribute; };
  if (given.size() != fallback.size() || !std::ranges::all_of(given, sane)) return std::nullopt;
  return Integers(given.begin(), given.end());
}

std::optional<PhaseWindow> phase_window(const Node& node, const Shape& filter, size_t axis) {
  const Integers kernels{filter[2], filter[3]};
  const auto strides = list_of(node, "strides", {1, 1});
  const auto pads = list_of(node, "pads", {0, 0, 0, 0});
  const auto extras = list_of(node, "output_padding", {0, 0});
  if (!strides || !pads || !extras || (*strides)[0] != (*strides)[1] ||
      list_of(node, "dilations", {1, 1}) != Integers{1, 1} ||
      list_of(node, "kernel_shape", kernels) != kernels) {
    return std::nullopt;
  }
  const int64_t stride = (*strides)[0], kernel = kernels[axis], pad = (*pads)[axis];
  // What the output has beyond `stride` times the input.
  const int64_t excess = kernel - stride - pad - (*pads)[axis + 2] + (*extras)[axis];
  if ((*extras)[axis] >= stride || pad >= kernel || excess % stride != 0) return std::nullopt;
  const int64_t before = (kernel - 1 - pad) / stride;
  const int64_t after = (stride - 1 + pad) / stride;
  const PhaseWindow window{stride, pad, before + after + 1, before, after + excess / stride};
  return window.pad_end >= 0 ? std::optional(window) : std::nullopt;
}

/// From [inputs, outputs, y, x] to [phases and outputs, inputs, y, x].
Tensor phase_filters(const Tensor& weights, const Tensor& zero_points, const PhaseWindow& y,
                     const PhaseWindow& x) {
  const Shape& shape = weights.shape();
  const int64_t phases = y.stride * x.stride;
  Tensor filters(weights.type(), {phases * shape[1], shape[0], y.kernel, x.kernel});
  auto* to = static_cast<uint8_t*>(filters.data());
  for (int64_t map = 0; map < phases * shape[1]; ++map) {
    const int64_t phase = map / shape[1], output = map % shape[1];
    const uint8_t zero =
        static_cast<const uint8_t*>(zero_points.data())[output % zero_points.size()];
    for (int64_t input = 0; input < shape[0]; ++input) {
      const uint8_t* from = static_cast<const uint8_t*>(weights.data()) +
                            (input * shape[1] + output) * shape[2] * shape[3];
      for (int64_t tap = 0; tap < y.kernel * x.kernel; ++tap) {
        const int64_t row = y.source_tap(phase / x.stride, tap / x.kernel);
        const int64_t column = x.source_tap(phase % x.stride, tap % x.kernel);
        const bool inside = row >= 0 && row < shape[2] && column >= 0 && column < shape[3];
        *to++ = inside ? from[row * shape[3] + column] : zero;
      }
    }
  }
  return filters;
}

ValueId add_repeated(Editor& editor, ValueId constant, int64_t times) {
  const Tensor once = editor.constant(constant);
  const int64_t count = once.shape().elements();
  Tensor all(once.type(), {count * times});
  copy_view(once, 0, {times, count}, {0, 1}, all);
  return editor.add_constant(constant, "phases", all);
}

/// Whether a DQ has one constant scale and zero point, or one of each for every index of `axis`.
bool scales_channels(const Editor& editor, const Node& dequantize, int64_t axis, int64_t channels) {
  const Tensor scale = editor.constant(dequantize.input(1));
  if (scale.type() != DataType::Float32 || dequantize.attributes.has("block_size")) return false;
  if (dequantize.input(2) != ValueId::None &&
      editor.constant(dequantize.input(2)).size() != scale.size()) {
    return false;
  }
  return scale.size() == 1 ||
         (scale.shape() == Shape{channels} && dequantize.attributes.integer("axis", 1) == axis);
}

/// A DQ like `source` of `data`, whose first axis holds the channels of each phase in turn.
ValueId dequantize_phases(Editor& editor, const Node& source, ValueId data, int64_t phases) {
  std::vector<ValueId> inputs = source.inputs;
  inputs[0] = data;
  if (editor.constant(inputs[1]).size() == 1) return editor.add("DequantizeLinear", inputs);
  for (ValueId& parameter : std::span(inputs).subspan(1)) {
    if (parameter != ValueId::None) parameter = add_repeated(editor, parameter, phases);
  }
  return editor.add("DequantizeLinear", inputs, {{"axis", int64_t{0}}});
}

}  // namespace

bool has_phase_form(const Node& node, const Shape& filter) {
  if (filter.size() != 4 || filter.elements() == 0 || node.attributes.integer("group", 1) != 1 ||
      node.attributes.has("output_shape") ||
      node.attributes.text("auto_pad", "NOTSET") != "NOTSET") {
    return false;
  }
  const auto y = phase_window(node, filter, 0), x = phase_window(node, filter, 1);
  return y && x &&
         y->stride * x->stride * y->kernel * x->kernel <= kMostWaste * filter[2] * filter[3];
}

void rewrite_transposed_conv(Editor& editor, Node& node) {
  if (!node.is("ConvTranspose") || node.output() == ValueId::None ||
      !dequantized_grid(editor, node.input(0))) {
    return;
  }
  const Node* dequantize = dequantized_constant(editor, node.input(1));
  if (!dequantize) return;
  const Tensor weights = editor.constant(dequantize->input(0));
  const Tensor zero_points = editor.constant(dequantize->input(2));
  const Shape& shape = weights.shape();
  if (!is_8_bit(weights.type()) || zero_points.type() != weights.type() ||
      !has_phase_form(node, shape) || !scales_channels(editor, *dequantize, 1, shape[1])) {
    return;
  }
  const auto y = phase_window(node, shape, 0), x = phase_window(node, shape, 1);
  const int64_t phases = y->stride * x->stride;

  ValueId bias = node.input(2);
  if (bias != ValueId::None) {
    const Node* source = dequantized_constant(editor, bias);
    const ValueId values = source ? source->input(0) : bias;
    if (editor.constant(values).shape() != Shape{shape[1]} ||
        (source && !scales_channels(editor, *source, 0, shape[1]))) {
      return;
    }
    bias = add_repeated(editor, values, phases);
    if (source) bias = dequantize_phases(editor, *source, bias, phases);
  }
  const ValueId filters = editor.add_constant(dequantize->input(0), "phases",
                                              phase_filters(weights, zero_points, *y, *x));
  const ValueId sums = phases == 1 ? node.output() : editor.add_value(node.output(), "phases");
  Node conv{"Conv",
            {node.input(0), dequantize_phases(editor, *dequantize, filters, phases), bias},
            {sums},
            {{"pads", Integers{y->pad_begin, x->pad_begin, y->pad_end, x->pad_end}}},
            kRewriteOpset};
  Node shuffle{"DepthToSpace", {sums}, node.outputs, {{"blocksize", y->stride}}, kRewriteOpset};
  conv.name = node.name;
  conv.origin = shuffle.origin = node.op_type;
  editor.add(std::move(conv));
  if (phases > 1) editor.add(std::move(shuffle));
}

}  // namespace octet
