#include "quant/emit/stored_weights.h"

#include <cstring>

#include "quant/common/opsets.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

Shape parameter_shape(const std::vector<float>& scales) {
  return scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
}

}  // namespace

Tensor transposed(const Tensor& matrix) {
  const Node node{"Transpose", {ValueId{0}}, {ValueId{1}}, {}, kQuantizedOpset};
  return evaluate(node, {&matrix, 1})[0];
}

ValueId WeightWriter::codes(ValueId weights, const Tensor& codes) {
  for (auto [entry, end] = written_.equal_range(weights); entry != end; ++entry) {
    const Tensor earlier = editor_.constant(entry->second);
    if (earlier.shape() == codes.shape() &&
        std::memcmp(earlier.data(), codes.data(), codes.size_bytes()) == 0) {
      return entry->second;
    }
  }
  return written_.emplace(weights, editor_.add_constant(weights, "_quantized", codes))->second;
}

// The file holds equal constants once, and runtimes fold the Transpose.
ValueId WeightWriter::tied_codes(ValueId weights, const Tensor& by_column) {
  return editor_.add("Transpose", {codes(weights, transposed(by_column))}, weights, "_t",
                     {{"perm", std::vector<int64_t>{1, 0}}});
}

ValueId WeightWriter::scales(ValueId base, const std::vector<float>& scales) {
  return editor_.add_constant(base, "_scale", make_tensor(parameter_shape(scales), scales));
}

ValueId WeightWriter::dequantize(ValueId base, ValueId codes, DataType type,
                                 const std::vector<float>& factors, int axis) {
  std::vector<ValueId> inputs{codes, scales(base, factors)};
  if (type != DataType::Int32) {
    inputs.push_back(editor_.add_constant(base, "_zero_point", {type, parameter_shape(factors)}));
  }
  Attributes attributes;
  if (factors.size() > 1) attributes.set("axis", int64_t{axis});
  return editor_.add("DequantizeLinear", std::move(inputs), base, "_dequantized", attributes);
}

// The scales are looked up too, since runtimes would otherwise dequantize the whole table.
void WeightWriter::look_up_rows(const Node& node, const WeightFormat& format) {
  const ValueId table = node.input(0), result = node.output();
  const RoundedWeights rounded = round_to_nearest(editor_.constant(table), 0, format);
  const ValueId rows = editor_.add_value(result, "_quantized");
  editor_.add_into("Gather", {codes(table, rounded.codes), node.input(1)}, {rows}).name = node.name;
  const ValueId steps = dequantize(result, rows, DataType::Int8, {1}, 0);
  Shape shape = filled_shape(rounded.codes.shape().size(), 1);
  shape[0] = std::ssize(rounded.scales);
  const ValueId factors =
      shape[0] == 1
          ? scales(table, rounded.scales)
          : editor_.add("Gather",
                        {editor_.add_constant(table, "_scale", make_tensor(shape, rounded.scales)),
                         node.input(1)},
                        result, "_scales");
  editor_.add_into("Mul", {steps, factors}, {result});
}

void WeightWriter::store_as_integers(Node& node, const WeightFormat& format) {
  if (node.is("Gather")) {
    // Looking up first dequantizes only the rows that are wanted.
    const ValueId table = node.inputs[0];
    const ValueId result = node.output();
    const RoundedWeights rounded = round_to_nearest(editor_.constant(table), -1, format);
    const ValueId rows = editor_.add_value(result, "_quantized");
    editor_.set_input(node, 0, codes(table, rounded.codes));
    editor_.set_output(node, 0, rows);
    const ValueId zero = editor_.add_constant(table, "_zero_point",
                                              {DataType::Int8, parameter_shape(rounded.scales)});
    editor_.add_into("DequantizeLinear", {rows, scales(table, rounded.scales), zero}, {result},
                     {{"axis", int64_t{-1}}});
    return;
  }
  for (const size_t input : {1, 2}) {
    const ValueId weights = node.inputs[input];
    const RoundedWeights rounded = round_to_nearest(editor_.constant(weights), 1, format);
    editor_.set_input(
        node, input,
        dequantize(weights, codes(weights, rounded.codes), DataType::Int8, rounded.scales, 1));
  }
}

}  // namespace octet::quant
