#include "quant/emit/stored_weights.h"

#include <cstring>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

Shape parameter_shape(const std::vector<float>& scales) {
  return scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
}

}  // namespace

ValueId WeightWriter::codes(ValueId weights, const Tensor& codes) {
  for (auto [entry, end] = written_.equal_range(weights); entry != end; ++entry) {
    const Tensor& earlier = *graph_.constant(entry->second);
    if (earlier.shape() == codes.shape() &&
        std::memcmp(earlier.data(), codes.data(), codes.size_bytes()) == 0) {
      return entry->second;
    }
  }
  return written_.emplace(weights, rewriter_.constant(codes, weights, "_quantized"))->second;
}

ValueId WeightWriter::scales(ValueId base, const std::vector<float>& scales) {
  return rewriter_.constant(make_tensor(parameter_shape(scales), scales), base, "_scale");
}

ValueId WeightWriter::dequantize(ValueId base, ValueId codes, DataType type,
                                 const std::vector<float>& factors, int axis) {
  std::vector<ValueId> inputs{codes, scales(base, factors)};
  if (type != DataType::Int32) {
    inputs.push_back(rewriter_.constant({type, parameter_shape(factors)}, base, "_zero_point"));
  }
  Attributes attributes;
  if (factors.size() > 1) attributes.set("axis", int64_t{axis});
  return rewriter_.add("DequantizeLinear", std::move(inputs), base, "_dequantized", attributes);
}

void WeightWriter::keep_with_integer_weights(Node node, const WeightFormat& format) {
  if (node.is("Gather")) {
    // Looking up first dequantizes only the rows that are wanted.
    const ValueId table = node.inputs[0];
    const ValueId result = node.output();
    const RoundedWeights rounded = round_to_nearest(*graph_.constant(table), -1, format);
    node.inputs[0] = codes(table, rounded.codes);
    const ValueId rows = node.outputs[0] = rewriter_.value(result, "_quantized");
    rewriter_.keep(std::move(node));
    const ValueId zero =
        rewriter_.constant({DataType::Int8, parameter_shape(rounded.scales)}, table, "_zero_point");
    rewriter_.add_into("DequantizeLinear", {rows, scales(table, rounded.scales), zero}, {result},
                       {{"axis", int64_t{-1}}});
    return;
  }
  for (const size_t input : {1, 2}) {
    const ValueId weights = node.inputs[input];
    const RoundedWeights rounded = round_to_nearest(*graph_.constant(weights), 1, format);
    node.inputs[input] =
        dequantize(weights, codes(weights, rounded.codes), DataType::Int8, rounded.scales, 1);
  }
  rewriter_.keep(std::move(node));
}

}  // namespace octet::quant
