#include "ops/op.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"

namespace octet {
namespace {

std::optional<Grid> unsigned_twin(const Editor& editor, const Node& node) {
  const std::optional<Grid> grid = grid_of(editor, &node);
  if (!grid || grid->type != DataType::Int8) return std::nullopt;
  return Grid{grid->scale, grid->zero_point + 128, DataType::UInt8};
}

// Whether only `real` is made of these bytes, and their step computes them rather than moves them.
bool is_computed_for(const Editor& editor, ValueId real) {
  const ValueId bytes = editor.producer(real)->input(0);
  const Node* quantize = editor.producer(bytes, "QuantizeLinear");
  const Node* maker = quantize ? editor.producer(quantize->input(0)) : nullptr;
  return maker && editor.sole_consumer(real) && editor.sole_consumer(bytes) &&
         (has_trait(*maker, Trait::Arithmetic) ||
          is_any(*maker, {"Conv", "MaxPool", "AveragePool", "Resize"}));
}

}  // namespace

void read_signed_as_unsigned(Editor& editor, Node& node) {
  const auto twin = node.is("DequantizeLinear") ? unsigned_twin(editor, node) : std::nullopt;
  const ValueId real = node.output();
  if (!twin || editor.constant(node.input(0)).defined() || editor.exposed(real) ||
      grid_of(editor, editor.sole_consumer(real)) == twin) {
    return;
  }
  editor.set_output(node, 0, editor.add_value(real, "signed"));
  editor.set_type(node.output(), DataType::Float32);
  add_dequantize(editor, add_quantize(editor, node.output(), *twin), *twin, real);
}

void write_signed_from_unsigned(Editor& editor, Node& node) {
  const auto twin = node.is("QuantizeLinear") ? unsigned_twin(editor, node) : std::nullopt;
  const Node* maker = editor.producer(node.input(0));
  if (!twin || !maker || maker->is("DequantizeLinear")) return;
  editor.set_input(node, 0,
                   add_dequantize(editor, add_quantize(editor, node.input(0), *twin), *twin));
}

void rescale_before_concat(Editor& editor, Node& node) {
  Node* quantize = node.is("Concat") ? sole_quantizer(editor, node.output()) : nullptr;
  const std::optional<Grid> grid = grid_of(editor, quantize);
  for (size_t i = 0; grid && i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    const std::optional<Grid> own = dequantized_grid(editor, input);
    if (!own || own == grid || !is_computed_for(editor, input)) continue;
    editor.set_input(node, i, add_dequantize(editor, add_quantize(editor, input, *grid), *grid));
    // The result is rounded now, so it gives up its name.
    editor.set_output(node, 0, editor.add_value(node.output(), "rounded"));
    editor.set_input(*quantize, 0, node.output());
  }
}

}  // namespace octet
