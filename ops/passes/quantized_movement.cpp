#include <algorithm>

#include "ops/op.h"
#include "ops/passes/fold_into_weights.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantization_rules.h"
#include "runtime/graph/uses.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// Every output element is one of the input's, and quantizing first costs little more work.
bool rearranges(const Node& node) {
  if (node.is("MaxPool")) return node.output(1) == ValueId::None;
  if (node.is("Resize")) {
    return node.attributes.text("mode", "nearest") == "nearest" &&
           node.attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  if (node.is("Pad")) return node.attributes.text("mode", "constant") != "constant";
  return has_trait(node, Trait::Rearranges) || node.is("GlobalMaxPool");
}

// Not whatever moves data: a Gather, Expand or Tile has no int8 kernel, and would run on floats.
bool selects(const Node& node) { return rearranges(node) || is_any(node, {"Split", "Slice"}); }

// Zero lies on every grid.
bool keeps_grid(const Editor& editor, const Node& node) {
  return selects(node) || node.is("Relu") || is_zero_pad(editor, node);
}

size_t data_inputs(const Node& node) { return node.is("Concat") ? node.inputs.size() : 1; }

// The grid that every data input's producer, a node of type `op_type`, has.
std::optional<Grid> shared_grid(const Editor& editor, const Node& node, std::string_view op_type) {
  const std::optional<Grid> grid = grid_of(editor, editor.producer(node.input(0), op_type));
  for (size_t i = 1; grid && i < data_inputs(node); ++i) {
    if (grid_of(editor, editor.producer(node.input(i), op_type)) != grid) return std::nullopt;
  }
  return grid;
}

// Turns input `i`, an optional integer constant, into the real number that it stands for.
void dequantize_operand(Editor& editor, Node& node, size_t i, const Grid& grid) {
  const double integer =
      node.input(i) == ValueId::None ? 0 : number_at(editor.constant(node.input(i)));
  editor.set_input(node, i,
                   editor.add_constant(node.output(), "operand", make_scalar(grid.real(integer))));
}

bool is_absent_or_scalar(const Editor& editor, ValueId value, const Grid& grid) {
  const Tensor tensor = editor.constant(value);
  return value == ValueId::None || (tensor.size() == 1 && tensor.type() == grid.type);
}

// Gives the node a float output `i`, and a Q that makes the old one.
void quantize_output(Editor& editor, Node& node, size_t i, const Grid& grid) {
  const ValueId integers = node.output(i);
  if (integers == ValueId::None) return;
  editor.set_output(node, i, editor.add_value(integers, "real"));
  editor.set_type(node.output(i), DataType::Float32);
  add_quantize(editor, node.output(i), grid, integers);
}

void move_clip_before_quantize(Editor& editor, Node& clip, const Grid& grid) {
  if (!is_absent_or_scalar(editor, clip.input(1), grid) ||
      !is_absent_or_scalar(editor, clip.input(2), grid)) {
    return;
  }
  for (size_t i = 1; i <= 2; ++i) {
    if (clip.input(i) != ValueId::None) dequantize_operand(editor, clip, i, grid);
  }
  editor.set_input(clip, 0, editor.producer(clip.input(0))->input(0));
  quantize_output(editor, clip, 0, grid);
}

// Marks the values that an operator of the int8 provider could take as integers.
std::vector<bool> find_wanted_values(const Graph& graph) {
  const Uses uses(graph);
  const auto is_dequantized = [&](ValueId value) {
    const NodeId producer = uses.producer(value);
    return producer != NodeId::None && graph[producer].is("DequantizeLinear");
  };
  std::vector<bool> wanted(graph.values.size());
  const auto is_wanted = [&](ValueId id) { return id != ValueId::None && wanted[index_of(id)]; };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    bool wants = node->is("QuantizeLinear");
    if (has_trait(*node, Trait::Layer)) {
      wants = node->is("MatMul") || is_dequantized(node->input(1));
    } else if (selects(*node) || is_any(*node, {"Relu", "Clip", "Pad", "Add", "Mul", "AveragePool",
                                                "GlobalAveragePool", "BatchNormalization"})) {
      wants = std::ranges::any_of(node->outputs, is_wanted);
    }
    for (const ValueId input : node->inputs) {
      if (wants && input != ValueId::None) wanted[index_of(input)] = true;
    }
  }
  return wanted;
}

// Whether a Q on the node's output is better placed on its inputs too.
bool is_worth_hoisting(const Editor& editor, const Node& node) {
  if (node.is("Concat")) return true;
  const Node* before = editor.producer(node.input(0));
  if (!before || !editor.sole_consumer(node.input(0))) return false;
  // A Relu fuses with a layer, but not with a pool or shuffle that comes between the two.
  if (node.is("Relu")) return is_any(*before, {"MaxPool", "DepthToSpace"});
  return rearranges(node) || is_zero_pad(editor, node);
}

}  // namespace

void wrap_integer_operator(Editor& editor, Node& node) {
  const bool interpolates =
      node.is("Resize") &&
      node.attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  if (!selects(node) && !interpolates && !is_any(node, {"Pad", "Clip"})) return;
  const std::optional<Grid> grid = shared_grid(editor, node, "QuantizeLinear");
  // Whoever asks for interpolated integers gets the operator's own rounding.
  if (!grid || (interpolates && editor.exposed(node.output()))) return;
  if (node.is("Clip")) return move_clip_before_quantize(editor, node, *grid);
  if (node.is("Pad") && !rearranges(node)) {
    if (node.opset < 11 || !is_absent_or_scalar(editor, node.input(2), *grid)) return;
    dequantize_operand(editor, node, 2, *grid);
  }
  for (size_t i = 0; i < data_inputs(node); ++i) {
    editor.set_input(node, i, add_dequantize(editor, node.input(i), *grid));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) quantize_output(editor, node, i, *grid);
}

void propagate_dequantize(Graph& graph) {
  const std::vector<bool> wanted = find_wanted_values(graph);
  rewrite(graph, [&](Editor& editor, Node& node) {
    if (!keeps_grid(editor, node)) return;
    const std::optional<Grid> grid = shared_grid(editor, node, "DequantizeLinear");
    for (size_t i = 0; grid && i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (output == ValueId::None || !wanted[index_of(output)] || sole_quantizer(editor, output)) {
        continue;
      }
      editor.set_output(node, i, editor.add_value(output, "real"));
      add_dequantize(editor, add_quantize(editor, node.outputs[i], *grid), *grid, output);
    }
  });
}

void hoist_quantize(Editor& editor, Node& node) {
  const std::optional<Grid> grid =
      node.is("QuantizeLinear") ? grid_of(editor, &node) : std::nullopt;
  Node* op = editor.producer(node.input(0));
  if (!grid || !op || !editor.sole_consumer(node.input(0)) || !is_worth_hoisting(editor, *op))
    return;
  for (size_t i = 0; i < data_inputs(*op); ++i) {
    const ValueId input = op->input(i);
    if (input == ValueId::None || dequantized_grid(editor, input)) continue;
    editor.set_input(*op, i, add_dequantize(editor, add_quantize(editor, input, *grid), *grid));
    // The result is rounded now, so it gives up its name.
    editor.set_output(*op, 0, editor.add_value(op->output(), "rounded"));
    editor.set_input(node, 0, op->output());
  }
}

}  // namespace octet
