#include "ops/passes/expand_operators.h"

#include <algorithm>
#include <numeric>

#include "ops/known_attributes.h"
#include "ops/passes/expansion.h"
#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "ops/passes/quantized_states.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// Runs a windowed operator, between two transposes if the node says `channels_last`.
ValueId add_windowed(Expansion& e, const std::string& op_type, std::vector<ValueId> inputs,
                     size_t rank) {
  const Attributes attributes = e.attributes_without("channels_last");
  if (!e.integer("channels_last", 0)) return e.add(op_type, std::move(inputs), attributes);
  if (rank < 3) fail(ErrorCode::InvalidModel, "attribute 'kernel_shape' is missing");
  std::vector<int64_t> to_first(rank);
  std::iota(to_first.begin(), to_first.end(), 0);
  std::vector<int64_t> to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  inputs[0] = e.add("Transpose", {inputs[0]}, {{"perm", to_first}});
  return e.add("Transpose", {e.add(op_type, std::move(inputs), attributes)}, {{"perm", to_last}});
}

size_t window_rank(const Expansion& e) {
  return e.node().attributes.integers("kernel_shape").size() + 2;
}

// An int32 bias is in units of the product of the scales at inputs 1 and 4.
ValueId dequantize_bias(Expansion& e, size_t bias) {
  if (e.optional(bias) == ValueId::None) return ValueId::None;
  const ValueId scale = e.add("Mul", {e.required(1), e.required(4)});
  const auto bias_shape = e.known_shape(bias);
  const auto scale_shape = e.known_shape(4);
  if (bias_shape && scale_shape &&
      (scale_shape->empty() || *scale_shape == Shape{1} || *scale_shape == *bias_shape)) {
    return e.add("DequantizeLinear", {e.required(bias), scale}, {{"axis", int64_t{0}}});
  }
  return e.dequantize_broadcasting(e.required(bias), scale, ValueId::None);
}

void expand_conv(Expansion& e) {
  const auto weights = e.known_shape(3);
  const size_t rank = weights ? weights->size() : window_rank(e);
  e.quantize(
      add_windowed(e, "Conv", {e.dequantize(0), e.dequantize(3, 0), dequantize_bias(e, 8)}, rank),
      6);
}

void expand_matmul(Expansion& e) {
  const auto operand = [&](size_t first, int64_t axis) {
    const auto scale = e.known_shape(first + 1);
    if (!scale || scale->size() < 2) return e.dequantize(first, axis);
    return e.dequantize_broadcasting(e.required(first), e.required(first + 1),
                                     e.optional(first + 2));
  };
  e.quantize(e.add("MatMul", {operand(0, -2), operand(3, -1)}), 6);
}

void expand_gemm(Expansion& e) {
  Attributes attributes = e.node().attributes;
  attributes.set("beta", attributes.real("alpha", 1));
  const ValueId result = e.add(
      "Gemm",
      {e.dequantize(0), e.dequantize(3, e.integer("transB", 0) ? 0 : 1), dequantize_bias(e, 6)},
      attributes);
  if (e.optional(7) == ValueId::None) return e.finish(result);
  e.quantize(result, 7);
}

// QLinearAdd is Add, and so on.
std::string float_operator(const Expansion& e) {
  return e.node().op_type.substr(std::string_view("QLinear").size());
}

void expand_binary(Expansion& e) {
  e.quantize(e.add(float_operator(e), {e.dequantize(0), e.dequantize(3)}), 6);
}

void expand_unary(Expansion& e) {
  e.quantize(e.add(float_operator(e), {e.dequantize(0)}, e.node().attributes), 3);
}

void expand_average_pool(Expansion& e) {
  e.quantize(add_windowed(e, "AveragePool", {e.dequantize(0)}, window_rank(e)), 3);
}

void expand_global_average_pool(Expansion& e) {
  const ValueId input = e.dequantize(0);
  if (!e.integer("channels_last", 0)) return e.quantize(e.add("GlobalAveragePool", {input}), 3);
  // The rank is not known yet, so the spatial axes are computed.
  const ValueId one = e.constant(make_scalar<int64_t>(1));
  const ValueId rank = e.add("Size", {e.add("Shape", {e.required(0)})});
  const ValueId axes = e.add("Range", {one, e.add("Sub", {rank, one}), one});
  e.quantize(e.add("ReduceMean", {input, axes}), 3);
}

void expand_concat(Expansion& e) {
  std::vector<ValueId> inputs{e.dequantize(2)};
  for (size_t i = 5; i < e.node().inputs.size(); i += 3) inputs.push_back(e.dequantize(i));
  e.quantize(e.add("Concat", std::move(inputs), e.node().attributes), 0, 2);
}

void expand_softmax(Expansion& e) {
  const int opset = e.node().attributes.integer("opset") < 13 ? 11 : 13;
  e.quantize(e.add("Softmax", {e.dequantize(0)}, {{"axis", e.integer("axis", -1)}}, opset), 3);
}

void expand_where(Expansion& e) {
  e.quantize(e.add("Where", {e.required(0), e.dequantize(1), e.dequantize(4)}), 7, 1);
}

void expand_to_standard(Expansion& e) { e.finish_with(e.node().op_type, e.node().inputs); }

void expand_dynamic_matmul(Expansion& e) {
  const std::vector<ValueId> a = e.add_with_outputs(3, "DynamicQuantizeLinear", {e.required(0)});
  e.finish(e.integer_product({a[0], e.required(1), a[2], e.optional(3)}, a[1], e.required(2),
                             e.optional(4)));
}

void expand_matmul_to_float(Expansion& e) {
  e.finish(e.integer_product({e.required(0), e.required(1), e.optional(4), e.optional(5)},
                             e.required(2), e.required(3), e.optional(6)));
}

// Constant weights get a DequantizeLinear with a block for each row, for the int8 provider.
void expand_dynamic_lstm(Expansion& e) {
  // Scales are [directions] or [directions, 4 x hidden], and weights [directions, n, 4 x hidden].
  const ValueId shape = e.constant(make_tensor<int64_t>({3}, {0, 1, -1}));
  const auto transposed = [&](ValueId value) {
    return e.add("Transpose", {value}, {{"perm", std::vector<int64_t>{0, 2, 1}}});
  };
  const auto weights = [&](size_t data, size_t scale) {
    const ValueId scales = e.add("Reshape", {e.required(scale), shape});
    const ValueId zeros = e.add("Reshape", {e.required(scale + 1), shape});
    const Shape dims = e.known_shape(data).value_or(Shape{});
    if (dims.size() != 3 || *std::min_element(dims.begin(), dims.end()) < 1) {
      return transposed(e.dequantize_broadcasting(e.required(data), scales, zeros));
    }
    const ValueId rows = e.constant(make_tensor<int64_t>({3}, {dims[0], dims[2], 1}));
    return e.add("DequantizeLinear",
                 {transposed(e.required(data)), e.add("Expand", {transposed(scales), rows}),
                  e.add("Expand", {transposed(zeros), rows})},
                 {{"axis", int64_t{2}}, {"block_size", dims[1]}});
  };
  e.finish_with("LSTM", {e.required(0), weights(1, 8), weights(2, 10), e.optional(3), e.optional(4),
                         e.optional(5), e.optional(6), e.optional(7)})
      .attributes.set(kQuantizesStates, int64_t{1});
}

constexpr Expander kExpanders[] = {
    {{"", "QLinearConv"}, expand_conv},
    {{"", "QLinearMatMul"}, expand_matmul},
    {{kMicrosoftDomain, "DequantizeLinear"}, expand_to_standard},
    {{kMicrosoftDomain, "DynamicQuantizeLSTM"}, expand_dynamic_lstm},
    {{kMicrosoftDomain, "DynamicQuantizeMatMul"}, expand_dynamic_matmul},
    {{kMicrosoftDomain, "MatMulIntegerToFloat"}, expand_matmul_to_float},
    {{kMicrosoftDomain, "QGemm"}, expand_gemm},
    {{kMicrosoftDomain, "QLinearAdd"}, expand_binary},
    {{kMicrosoftDomain, "QLinearAveragePool"}, expand_average_pool},
    {{kMicrosoftDomain, "QLinearConcat"}, expand_concat},
    {{kMicrosoftDomain, "QLinearConv"}, expand_conv},
    {{kMicrosoftDomain, "QLinearGlobalAveragePool"}, expand_global_average_pool},
    {{kMicrosoftDomain, "QLinearLeakyRelu"}, expand_unary},
    {{kMicrosoftDomain, "QLinearMul"}, expand_binary},
    {{kMicrosoftDomain, "QLinearSigmoid"}, expand_unary},
    {{kMicrosoftDomain, "QLinearSoftmax"}, expand_softmax},
    {{kMicrosoftDomain, "QLinearWhere"}, expand_where},
    {{kMicrosoftDomain, "QuantizeLinear"}, expand_to_standard},
};

const std::vector<Expander>& all_expanders() {
  static const std::vector<Expander> all = [] {
    std::vector<Expander> list(std::begin(kExpanders), std::end(kExpanders));
    for (const auto family : {attention_expanders(), normalization_expanders(), product_expanders(),
                              standard_expanders()})
      list.insert(list.end(), family.begin(), family.end());
    return list;
  }();
  return all;
}

void expand_nodes(Graph& graph) {
  rewrite(graph, [](Editor& editor, Node& node) {
    edit_bodies(node, expand_nodes);
    require_known_attributes(node);
    require_valid_scale(editor, node);
    expand_opset_variant(editor, node);
    for (const auto& [op, expand] : all_expanders()) {
      if (op.domain != node.domain || op.name != node.op_type) continue;
      Expansion expansion(editor, node);
      return expand(expansion);
    }
  });
}

}  // namespace

std::vector<OperatorName> expanded_operators() {
  std::vector<OperatorName> names;
  for (const Expander& expander : all_expanders()) names.push_back(expander.op);
  return names;
}

void expand_operators(Graph& graph) {
  expand_nodes(graph);
  widen_float16(graph);
}

}  // namespace octet
