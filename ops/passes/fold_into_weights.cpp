#include "ops/passes/fold_into_weights.h"

#include <algorithm>
#include <cmath>

#include "ops/patterns/channel_affine.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// A layer's weights as [rows, columns, rest], and how those map to its output channels.
struct Layer {
  Tensor weights;
  size_t output_rank = 0;
  int64_t channels = 0;
  // Unless a row is an output channel, each column of each group of rows is.
  bool channel_is_row = true;
  int64_t rows_per_group = 1;
  std::vector<double> bias;
};

std::optional<Layer> read_layer(const Editor& editor, const Node& node) {
  if (!is_any(node, {"Conv", "ConvTranspose", "Gemm"})) return std::nullopt;
  Layer layer;
  layer.weights = editor.constant(node.input(1));
  const Shape& shape = layer.weights.shape();
  if (layer.weights.type() != DataType::Float32 || shape.size() < 2 || layer.weights.size() == 0) {
    return std::nullopt;
  }
  const int64_t groups = node.is("ConvTranspose") ? node.attributes.integer("group", 1) : 1;
  if (groups < 1 || shape[0] % groups != 0) return std::nullopt;
  layer.output_rank = shape.size();
  layer.channel_is_row =
      node.is("Conv") || (node.is("Gemm") && node.attributes.integer("transB", 0));
  layer.rows_per_group = shape[0] / groups;
  layer.channels = layer.channel_is_row ? shape[0] : shape[1] * groups;
  layer.bias.resize(layer.channels);
  if (node.input(2) == ValueId::None) return layer;

  const Tensor bias = editor.constant(node.input(2));
  const auto values = per_channel_constant(&bias, {2, 1, layer.channels});
  if (!values || (!node.is("Gemm") && bias.shape() != Shape{layer.channels})) return std::nullopt;
  const double beta = node.attributes.real("beta", 1);
  for (int64_t c = 0; c < layer.channels; ++c) layer.bias[c] = (*values)[c] * beta;
  return layer;
}

Tensor scale_weights(const Layer& layer, const std::vector<double>& scale) {
  const Shape& shape = layer.weights.shape();
  Tensor result(DataType::Float32, shape);
  const float* from = layer.weights.values<float>().data();
  float* to = result.values<float>().data();
  const int64_t columns = layer.channel_is_row ? 1 : shape[1];
  const int64_t run = shape.elements() / (shape[0] * columns);
  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t first = layer.channel_is_row ? row : row / layer.rows_per_group * columns;
    for (int64_t column = 0; column < columns; ++column, from += run, to += run) {
      const auto factor = static_cast<float>(scale[first + column]);
      for (int64_t i = 0; i < run; ++i) to[i] = from[i] * factor;
    }
  }
  return result;
}

// The Pad's amounts for every axis, beginnings first; empty unless they are constant.
std::vector<int64_t> pad_amounts(const Editor& editor, const Node& pad) {
  std::span<const int64_t> amounts = pad.attributes.integers("pads");
  const Tensor input = editor.constant(pad.input(1));
  if (input.type() == DataType::Int64 && pad.input(3) == ValueId::None) {
    amounts = input.values<int64_t>();
  }
  return {amounts.begin(), amounts.end()};
}

}  // namespace

void fold_channel_affine(Editor& editor, Node& node) {
  if (!is_any(node, {"BatchNormalization", "Mul", "Div", "Add", "Sub"})) return;
  const size_t data = editor.producer(node.input(0)) ? 0 : 1;
  Node* producer = editor.producer(node.input(data));
  if (!producer || !editor.sole_consumer(node.input(data))) return;
  const std::optional<Layer> layer = read_layer(editor, *producer);
  if (!layer) return;
  ChannelAffine affine({layer->output_rank, 1, layer->channels});
  const auto constant = [&](ValueId value) { return editor.graph().constant(value); };
  if (!compose_affine(constant, node, node.input(data), affine)) return;

  std::vector<float> bias(layer->channels);
  for (size_t c = 0; c < bias.size(); ++c) {
    bias[c] = static_cast<float>(layer->bias[c] * affine.scales[c] + affine.shifts[c]);
    if (!std::isfinite(bias[c]) || !std::isfinite(static_cast<float>(affine.scales[c]))) return;
  }
  const ValueId weights = producer->input(1);
  editor.set_input(*producer, 2,
                   editor.add_constant(weights, "bias", make_tensor({layer->channels}, bias)));
  if (std::ranges::any_of(affine.scales, [](double s) { return s != 1; })) {
    editor.set_input(*producer, 1,
                     editor.add_constant(weights, "scaled", scale_weights(*layer, affine.scales)));
  }
  producer->attributes.erase("beta");
  editor.set_output(*producer, 0, node.output());
}

bool is_zero_pad(const Editor& editor, const Node& node) {
  if (!node.is("Pad") || node.attributes.text("mode", "constant") != "constant") return false;
  if (node.input(2) == ValueId::None) return node.attributes.real("value", 0) == 0;
  const Tensor value = editor.constant(node.input(2));
  return value.size() == 1 && number_at(value) == 0;
}

void fold_pad(Editor& editor, Node& conv) {
  const Node* pad = conv.is("Conv") ? editor.producer(conv.input(0)) : nullptr;
  if (!pad || !is_zero_pad(editor, *pad)) return;
  const std::string_view auto_pad = conv.attributes.text("auto_pad", "NOTSET");
  const std::vector<int64_t> amounts = pad_amounts(editor, *pad);
  const size_t rank = amounts.size() / 2;
  if (rank < 3 || amounts.size() % 2 != 0 || (auto_pad != "NOTSET" && auto_pad != "VALID")) return;
  const auto own =
      auto_pad == "VALID" ? std::span<const int64_t>() : conv.attributes.integers("pads");
  if (!own.empty() && own.size() != 2 * (rank - 2)) return;

  const auto in_range = [](int64_t amount) { return amount >= 0 && amount <= INT32_MAX; };
  std::vector<int64_t> pads;
  for (size_t i = 0; i < amounts.size(); ++i) {
    if (i % rank < 2) {
      if (amounts[i] != 0) return;
      continue;
    }
    const int64_t before = own.empty() ? 0 : own[pads.size()];
    if (!in_range(amounts[i]) || !in_range(before)) return;
    pads.push_back(before + amounts[i]);
  }
  conv.attributes.erase("auto_pad");
  conv.attributes.set("pads", pads);
  editor.set_input(conv, 0, pad->input(0));
}

}  // namespace octet
