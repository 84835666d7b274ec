#include "ops/passes/row_quantization.h"

#include <algorithm>

#include "ops/params/dynamic_range.h"
#include "ops/passes/qdq.h"
#include "ops/passes/shape_table.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

Attributes cast_to(DataType type) { return {{"to", static_cast<int64_t>(type)}}; }

/// Modulo 2^32, as MatMulInteger's sums are.
Tensor column_totals(const Tensor& matrix) {
  // g++ vectorizes a loop of a fixed length at -O2 too.
  constexpr int64_t kRun = 32;
  const int64_t columns = matrix.shape()[1];
  Tensor totals(DataType::Int32, {columns});
  auto* __restrict sums = static_cast<uint32_t*>(totals.data());
  const auto* __restrict row = static_cast<const int8_t*>(matrix.data());
  for (int64_t k = 0; k < matrix.shape()[0]; ++k, row += columns) {
    int64_t c = 0;
    for (; c + kRun <= columns; c += kRun) {
      int8_t run[kRun];
      std::copy_n(row + c, kRun, run);
      for (int64_t i = 0; i < kRun; ++i) sums[c + i] += static_cast<uint32_t>(int32_t{run[i]});
    }
    for (; c < columns; ++c) sums[c] += static_cast<uint32_t>(int32_t{row[c]});
  }
  return totals;
}

/// Walks back through the spellings. Each step gives `None` unless it fits, also when given `None`.
class Reader {
 public:
  explicit Reader(const Editor& editor) : editor_(editor) {}

  /// Input `i` of the value's producer, which must be `type` with `count` inputs.
  ValueId operand(ValueId value, std::string_view type, size_t count, size_t i = 0) const {
    const Node* node = editor_.producer(value, type);
    return node && node->inputs.size() == count ? node->input(i) : ValueId::None;
  }

  /// The first of two operands, if the second is this float.
  ValueId with_number(ValueId value, std::string_view type, float number) const {
    const bool fits = holds(operand(value, type, 2, 1), make_scalar(number));
    return fits ? operand(value, type, 2) : ValueId::None;
  }

  ValueId cast(ValueId value, DataType type) const {
    const Node* node = editor_.producer(value, "Cast");
    const bool fits = node && node->attributes.integer("to", 0) == static_cast<int64_t>(type);
    return fits ? node->input(0) : ValueId::None;
  }

  /// What is rounded and saturated to uint8.
  ValueId saturated(ValueId value) const {
    const Node* node = editor_.producer(value, "QuantizeLinear");
    const bool fits = grid_of(editor_, node) == Grid{1, 0, DataType::UInt8};
    return fits ? node->input(0) : ValueId::None;
  }

  ValueId dividend(ValueId value, ValueId divisor) const {
    return operand(value, "Div", 2, 1) == divisor ? operand(value, "Div", 2) : ValueId::None;
  }

  /// What the value is the extreme of, along the last axis and with 0 included.
  ValueId extreme(ValueId value, const std::string& which) const {
    const Node* node = editor_.producer(with_number(value, which, 0), "Reduce" + which);
    if (!node || node->attributes.integer("keepdims", 1) == 0) return ValueId::None;
    const auto listed = node->attributes.integers("axes");
    const bool last = node->input(1) == ValueId::None
                          ? listed.size() == 1 && listed[0] == -1
                          : holds(node->input(1), make_tensor<int64_t>({1}, {-1}));
    return last ? node->input(0) : ValueId::None;
  }

  /// What the value is where that is positive, being 1 elsewhere.
  ValueId positive_or_one(ValueId value) const {
    const ValueId kept = operand(value, "Where", 3, 1);
    const bool fits = with_number(operand(value, "Where", 3), "Greater", 0) == kept &&
                      holds(operand(value, "Where", 3, 2), make_scalar(1.0F));
    return fits ? kept : ValueId::None;
  }

 private:
  bool holds(ValueId value, const Tensor& wanted) const {
    return identical(editor_.constant(value), wanted);
  }

  const Editor& editor_;
};

void fuse_quantization(Editor& editor, const Node& last) {
  const Reader read(editor);
  const ValueId levels = read.saturated(last.output());
  const ValueId quotients = read.operand(read.operand(levels, "Add", 2), "Round", 1);
  const ValueId x = read.operand(quotients, "Mul", 2);
  if (x == ValueId::None) return;
  const ValueId scales = read.operand(read.operand(quotients, "Mul", 2, 1), "Reciprocal", 1);
  const ValueId zero_points = read.cast(read.operand(levels, "Add", 2, 1), DataType::Float32);
  const ValueId width = read.with_number(read.positive_or_one(scales), "Div", 255);
  const ValueId low = read.operand(width, "Sub", 2, 1);
  if (read.extreme(low, "Min") != x || read.extreme(read.operand(width, "Sub", 2), "Max") != x ||
      read.operand(read.dividend(read.saturated(zero_points), scales), "Neg", 1) != low) {
    return;
  }
  editor.add({"DynamicQuantizeRows",
              {x},
              {last.output(), scales, zero_points},
              {},
              1,
              std::string(kRowsDomain)});
}

void fuse_product(Editor& editor, const Node& difference) {
  const Reader read(editor);
  const Node* product = editor.producer(difference.input(0), "MatMulInteger");
  const Node* rows = product ? editor.producer(product->input(0)) : nullptr;
  if (!rows || !quantizes_rows(*rows) || rows->output() != product->input(0) ||
      product->inputs.size() != 2) {
    return;
  }
  const ValueId zero_points = rows->output(2);
  const ValueId share = difference.input(1);
  const Tensor matrix = editor.constant(product->input(1));
  if (zero_points == ValueId::None || matrix.type() != DataType::Int8 ||
      matrix.shape().size() != 2 ||
      read.cast(read.operand(share, "Mul", 2), DataType::Int32) != zero_points ||
      !identical(editor.constant(read.operand(share, "Mul", 2, 1)), column_totals(matrix))) {
    return;
  }
  Node fused = *product;
  fused.inputs.push_back(zero_points);
  fused.outputs = difference.outputs;
  editor.add(std::move(fused));
}

}  // namespace

QuantizedRows spell_row_quantization(Editor& editor, ValueId x) {
  const auto add = [&](const std::string& op_type, std::vector<ValueId> inputs,
                       std::string_view suffix, Attributes attributes = {}) {
    return editor.add(op_type, std::move(inputs), x, suffix, std::move(attributes));
  };
  const ValueId zero = editor.add_constant(x, "_0", make_scalar(0.0F));
  const ValueId one = editor.add_constant(x, "_1", make_scalar(1.0F));
  const ValueId steps = editor.add_constant(x, "_255", make_scalar(255.0F));
  const ValueId byte = editor.add_constant(x, "_uint8", make_code(DataType::UInt8, 0));
  const Attributes along_rows = {{"axes", std::vector<int64_t>{-1}}};

  const ValueId low = add("Min", {add("ReduceMin", {x}, "_min", along_rows), zero}, "_low");
  const ValueId high = add("Max", {add("ReduceMax", {x}, "_max", along_rows), zero}, "_high");
  const ValueId step = add("Div", {add("Sub", {high, low}, "_width"), steps}, "_step");
  QuantizedRows rows;
  rows.scales = add("Where", {add("Greater", {step, zero}, "_varies"), step, one}, "_scale");
  const ValueId origin = add("Div", {add("Neg", {low}, "_depth"), rows.scales}, "_origin");
  rows.zero_points = add("QuantizeLinear", {origin, one, byte}, "_zero_point");
  const ValueId inverse = add("Reciprocal", {rows.scales}, "_inverse");
  const ValueId rounded = add("Round", {add("Mul", {x, inverse}, "_steps")}, "_rounded");
  const ValueId shift = add("Cast", {rows.zero_points}, "_shift", cast_to(DataType::Float32));
  rows.codes =
      add("QuantizeLinear", {add("Add", {rounded, shift}, "_levels"), one, byte}, "_quantized");
  return rows;
}

ValueId spell_row_product(Editor& editor, const QuantizedRows& rows, ValueId weights,
                          const Tensor& matrix, const std::string& name) {
  const ValueId sums = editor.add_value(name + "_sums");
  editor.add_into("MatMulInteger", {rows.codes, weights}, {sums}).name = name;
  const ValueId zero_points =
      editor.add("Cast", {rows.zero_points}, sums, "_zero_point", cast_to(DataType::Int32));
  const ValueId totals = editor.add_constant(weights, "_totals", column_totals(matrix));
  const ValueId share = editor.add("Mul", {zero_points, totals}, sums, "_share");
  return editor.add("Sub", {sums, share}, sums, "_centered");
}

void fuse_row_quantization(Editor& editor, Node& node) {
  if (node.is("QuantizeLinear")) fuse_quantization(editor, node);
  if (node.is("Sub") && node.inputs.size() == 2) fuse_product(editor, node);
}

}  // namespace octet
