#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

#include "ops/passes/editor.h"
#include "ops/passes/fold_into_weights.h"
#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"
#include "ops/passes/row_quantization.h"
#include "runtime/graph/subgraphs.h"

namespace octet {
namespace {

bool is_uniform(const Tensor& tensor) {
  const size_t width = element_size(tensor.type());
  const auto* bytes = static_cast<const char*>(tensor.data());
  return tensor.size() > 0 && std::memcmp(bytes, bytes + width, tensor.size_bytes() - width) == 0;
}

Tensor first_element(const Tensor& tensor) {
  return Tensor::view(tensor.type(), {}, tensor.data()).clone();
}

// Gives a Q or DQ an explicit zero point, scalars where one value serves the whole tensor, and only
// the attributes that matter.
void canonicalize(Editor& editor, Node& node) {
  if (!is_q_or_dq(node)) return;
  require_valid_scale(editor, node);
  const Tensor scale = editor.constant(node.input(1));
  if (scale.type() != DataType::Float32) return;
  const bool quantizes = node.is("QuantizeLinear");
  const DataType integers = editor.type(quantizes ? node.output() : node.input(0));
  if (node.input(2) == ValueId::None && is_8_bit(integers)) {
    editor.set_input(
        node, 2, editor.add_constant(node.input(1), "zero_point", Tensor(integers, scale.shape())));
  }

  const auto erase_if_usual = [&](std::string_view name, DataType usual) {
    const int64_t value = node.attributes.integer(name, 0);
    if (value == 0 || value == static_cast<int64_t>(usual)) node.attributes.erase(name);
  };
  const Tensor zero_point = editor.constant(node.input(2));
  erase_if_usual("output_dtype", quantizes ? zero_point.type() : DataType::Float32);
  erase_if_usual("precision", DataType::Float32);
  if (node.attributes.integer("block_size", 0) == 0) node.attributes.erase("block_size");
  node.attributes.erase("saturate");
  if (node.attributes.has("block_size") || scale.shape().size() > 1) return;

  const Tensor data = editor.constant(node.input(0));
  const bool has_zero_point = node.input(2) != ValueId::None;
  const bool per_tensor = scale.size() == 1 || (!data.defined() && is_uniform(scale));
  if (per_tensor &&
      (!has_zero_point || (zero_point.size() == scale.size() && is_uniform(zero_point)))) {
    node.attributes.erase("axis");
    for (size_t i = 1; i <= (has_zero_point ? 2 : 1); ++i) {
      const Tensor parameter = editor.constant(node.input(i));
      if (parameter.shape().empty()) continue;
      editor.set_input(node, i,
                       editor.add_constant(node.input(i), "scalar", first_element(parameter)));
    }
  } else if (const int64_t axis = node.attributes.integer("axis", 1);
             axis < 0 && data.defined() && axis >= -std::ssize(data.shape())) {
    node.attributes.set("axis", axis + std::ssize(data.shape()));
  }
}

// Adds 128 to a Q or DQ's int8 zero point.
void shift_zero_point(Editor& editor, Node& node) {
  const Tensor before = editor.constant(node.input(2));
  Tensor after(DataType::UInt8, before.shape());
  const auto from = before.values<int8_t>();
  std::transform(from.begin(), from.end(), after.values<uint8_t>().begin(),
                 [](int8_t value) { return static_cast<uint8_t>(value + 128); });
  editor.set_input(node, 2, editor.add_constant(node.input(2), "unsigned", after));
}

// Rewrites an int8 activation that only DQs read as uint8.
void make_unsigned(Editor& editor, Node& node) {
  const auto has_signed_zero_point = [&](const Node& conversion) {
    return editor.constant(conversion.input(2)).type() == DataType::Int8;
  };
  if (!node.is("QuantizeLinear") || !has_signed_zero_point(node) || node.outputs.size() != 1 ||
      editor.exposed(node.output())) {
    return;
  }
  const std::vector<Editor::Consumer> readers = editor.consumers(node.output());
  for (const auto& [reader, input] : readers) {
    if (input != 0 || !reader->is("DequantizeLinear") || !has_signed_zero_point(*reader)) return;
  }
  shift_zero_point(editor, node);
  editor.set_output(node, 0, editor.add_value(node.output(), "unsigned"));
  editor.set_type(node.output(), DataType::UInt8);
  for (const auto& [reader, input] : readers) {
    shift_zero_point(editor, *reader);
    editor.set_input(*reader, 0, node.output());
  }
}

// Whether the value lies on `grid` already, being a DQ's result that was at most padded with zeros.
bool is_padded_on_grid(const Editor& editor, ValueId value, const Grid& grid) {
  const Node* pad = editor.producer(value);
  return pad && is_zero_pad(editor, *pad) && dequantized_grid(editor, pad->input(0)) == grid;
}

// DQ -> Pad -> Q -> DQ -> Conv on one grid is a Conv with more padding.
void fold_quantized_pad(Editor& editor, Node& conv) {
  const ValueId input = conv.input(0);
  const std::optional<Grid> grid = conv.is("Conv") ? dequantized_grid(editor, input) : std::nullopt;
  if (!grid) return;
  const Node* quantize = editor.producer(editor.producer(input)->input(0), "QuantizeLinear");
  if (grid_of(editor, quantize) != grid || !is_padded_on_grid(editor, quantize->input(0), *grid)) {
    return;
  }
  const ValueId padded = quantize->input(0);
  editor.set_input(conv, 0, padded);
  fold_pad(editor, conv);
  if (conv.input(0) == padded) editor.set_input(conv, 0, input);
}

// Merges identical Qs and identical DQs, and drops a Q that undoes the DQ before it.
void merge_conversions(Graph& graph) {
  std::map<std::tuple<ValueId, float, int, DataType>, ValueId> results;
  rewrite(graph, [&](Editor& editor, Node& node) {
    const std::optional<Grid> grid = grid_of(editor, &node);
    if (!grid) return;
    if (node.is("QuantizeLinear") && dequantized_grid(editor, node.input(0)) == grid) {
      return editor.redirect(node.output(), editor.producer(node.input(0))->input(0));
    }
    ValueId& first =
        results
            .try_emplace({node.input(0), grid->scale, grid->zero_point, grid->type}, ValueId::None)
            .first->second;
    // An earlier twin may have been removed since.
    if (const Node* twin = editor.producer(first); twin && twin->op_type == node.op_type) {
      editor.redirect(node.output(), first);
    } else {
      first = node.output();
    }
  });
}

}  // namespace

void normalize_quantization(Graph& graph) {
  for (Node& node : graph.nodes) edit_bodies(node, normalize_quantization);
  if (std::ranges::none_of(graph.nodes, is_q_or_dq)) return;

  rewrite(graph, [](Editor& editor, Node& node) {
    canonicalize(editor, node);
    fuse_row_quantization(editor, node);
    fold_quantized_constant(editor, node);
    fold_through_dequantize(editor, node);
    gather_before_dequantize(editor, node);
    sink_transpose(editor, node);
  });
  rewrite(graph, [](Editor& editor, Node& node) {
    fold_input_channel_scales(editor, node);
    wrap_integer_operator(editor, node);
  });
  rewrite(graph, make_unsigned);
  merge_conversions(graph);
  propagate_dequantize(graph);
  rewrite(graph, rewrite_transposed_conv);
  rewrite(graph, [](Editor& editor, Node& node) {
    fold_quantized_constant(editor, node);
    hoist_quantize(editor, node);
    fold_quantized_pad(editor, node);
  });
  rewrite(graph, [](Editor& editor, Node& node) {
    read_signed_as_unsigned(editor, node);
    write_signed_from_unsigned(editor, node);
    rescale_before_concat(editor, node);
  });
  merge_conversions(graph);
}

}  // namespace octet
