#include "ops/passes/qdq.h"

#include <algorithm>
#include <cmath>

#include "ops/common/elements.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// Within these, 255 steps neither overflow nor fall among the denormals.
constexpr float kSmallestScale = 1e-30F;
constexpr float kLargestScale = 1e30F;

ValueId add_conversion(Editor& editor, const std::string& op_type, ValueId input, const Grid& grid,
                       ValueId output) {
  const Tensor zero_point = make_code(grid.type, grid.zero_point);
  if (output == ValueId::None) output = editor.add_value(input, op_type);
  editor.add_into(op_type,
                  {input, editor.add_constant(input, "scale", make_scalar(grid.scale)),
                   editor.add_constant(input, "zero_point", zero_point)},
                  {output});
  return output;
}

}  // namespace

bool is_8_bit(DataType type) { return type == DataType::UInt8 || type == DataType::Int8; }

bool is_q_or_dq(const Node& node) { return is_any(node, {"QuantizeLinear", "DequantizeLinear"}); }

std::optional<Grid> grid_of(const Editor& editor, const Node* node) {
  // The attributes that remain on a canonical node ask for something unusual.
  if (!node || !is_q_or_dq(*node) || !node->attributes.entries().empty()) return std::nullopt;
  const Tensor scale = editor.constant(node->input(1));
  const Tensor zero_point = editor.constant(node->input(2));
  if (scale.type() != DataType::Float32 || !is_8_bit(zero_point.type()) || scale.size() != 1 ||
      zero_point.size() != 1 || node->input(0) == ValueId::None || node->outputs.size() != 1) {
    return std::nullopt;
  }
  const DataType input = editor.type(node->input(0));
  const DataType expected = node->is("QuantizeLinear") ? DataType::Float32 : zero_point.type();
  const Grid grid{scale.values<float>()[0], static_cast<int>(number_at(zero_point)),
                  zero_point.type()};
  const bool lossless = grid.scale >= kSmallestScale && grid.scale <= kLargestScale;
  if (!lossless || (input != DataType::Undefined && input != expected)) return std::nullopt;
  return grid;
}

std::optional<Grid> dequantized_grid(const Editor& editor, ValueId value) {
  return grid_of(editor, editor.producer(value, "DequantizeLinear"));
}

Node* sole_quantizer(const Editor& editor, ValueId value) {
  Node* reader = editor.sole_consumer(value);
  return reader && reader->is("QuantizeLinear") ? reader : nullptr;
}

Node* dequantized_constant(const Editor& editor, ValueId value) {
  Node* node = editor.producer(value, "DequantizeLinear");
  return node && editor.constant(node->input(0)).defined() ? node : nullptr;
}

ValueId add_quantize(Editor& editor, ValueId input, const Grid& grid, ValueId output) {
  return add_conversion(editor, "QuantizeLinear", input, grid, output);
}

ValueId add_dequantize(Editor& editor, ValueId input, const Grid& grid, ValueId output) {
  return add_conversion(editor, "DequantizeLinear", input, grid, output);
}

void require_valid_scale(const Editor& editor, const Node& node) {
  if (!is_q_or_dq(node)) return;
  // A bias's scale is a product that may underflow, and a block of 4-bit weights may be all zeros.
  const DataType data = editor.type(node.input(0));
  const bool may_be_zero =
      node.is("DequantizeLinear") &&
      (data == DataType::Int32 || data == DataType::Int4 || data == DataType::UInt4);
  const Tensor scales = editor.constant(node.input(1));
  for (size_t i = 0; i < scales.size(); ++i) {
    const double scale = number_at(scales, i);
    if (!std::isfinite(scale) || (scale == 0 && !may_be_zero)) {
      fail(ErrorCode::InvalidModel, "its scale is {}, but must be finite and not zero", scale);
    }
  }
}

bool is_quantized(const Graph& graph) {
  const auto works_on_integers = [](const Node& node) {
    const std::string& type = node.op_type;
    return type.find("uantize") != std::string::npos || type.starts_with("QLinear") ||
           type.find("Integer") != std::string::npos || type == "QGemm" || type == "MatMulNBits" ||
           type == "MatMulBnb4" || type == "QAttention" || type == "QEmbedLayerNormalization";
  };
  return any_graph(
      graph, [&](const Graph& each) { return std::ranges::any_of(each.nodes, works_on_integers); });
}

Tensor make_code(DataType type, int64_t code) {
  Tensor tensor(type, {});
  store(tensor, 0, code);
  return tensor;
}

}  // namespace octet
