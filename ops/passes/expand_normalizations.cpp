// ONNX Runtime's normalizations, and the sums and look-ups that it fuses into them.

#include <limits>

#include "ops/passes/expansion.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

constexpr int kRmsOpset = 23;

Attributes last_axis(const Expansion& e) {
  return {{"axis", int64_t{-1}}, {"epsilon", e.real("epsilon", 1e-12f)}};
}

void expand_simplified(Expansion& e) {
  e.refuse_output(1, "inv_std_var");
  e.accept(2, 1, {"axis", "epsilon", "stash_type"});
  e.give(0,
         e.add("RMSNormalization", {e.required(0), e.required(1)}, e.node().attributes, kRmsOpset));
}

/// The bias goes back to the product that it came from, whose step adds it for nothing.
ValueId add_skip(Expansion& e, ValueId bias) {
  const ValueId x = e.required(0), skip = e.required(1);
  const auto is_product = [&](ValueId value) {
    const Node* node = e.editor().producer(value);
    return node && (node->op_type.find("MatMul") != std::string::npos || node->is("Mul"));
  };
  if (is_product(skip) && !is_product(x)) return e.add("Add", {x, e.plus(skip, bias)});
  return e.add("Add", {e.plus(x, bias), skip});
}

void expand_skip(Expansion& e) {
  e.accept(5, 4, {"epsilon"});
  const ValueId sum = add_skip(e, e.optional(4));
  const size_t count = e.wants(1) || e.wants(2) ? 3 : 1;
  const Expansion::Values results = e.add_with_outputs(
      count, "LayerNormalization", {sum, e.required(2), e.optional(3)}, last_axis(e));
  for (size_t i = 0; i < count; ++i) e.give(i, results[i]);
  e.give(3, sum);
}

void expand_skip_simplified(Expansion& e) {
  e.refuse_output(1, "mean");
  e.refuse_output(2, "inv_std_var");
  e.accept(4, 4, {"epsilon"});
  const ValueId sum = add_skip(e, e.optional(3));
  e.give(0, e.add("RMSNormalization", {sum, e.required(2)}, last_axis(e), kRmsOpset));
  e.give(3, sum);
}

enum EmbeddingInput : size_t {
  kIds,
  kSegmentIds,
  kWords,
  kPlaces,
  kSegments,
  kGain,
  kShift,
  kMask,
  kPlaceIds,
};

// QEmbedLayerNormalization has these for each input from `kWords` to `kShift`, so much further on.
constexpr size_t kToScale = 6;
constexpr size_t kToZeroPoint = 11;

/// Gather would count a negative id from the end, so that becomes one which no table has.
ValueId checked_ids(Expansion& e, size_t input) {
  const auto id = [&](int32_t value) { return e.constant(make_scalar(value)); };
  const ValueId ids = e.required(input);
  return e.add("Where",
               {e.add("Less", {ids, id(0)}), id(std::numeric_limits<int32_t>::max()), ids});
}

ValueId count_ones(Expansion& e) {
  if (!e.has(kMask)) {
    return e.add("ConstantOfShape", {e.size_list(e.required(kIds), 0)},
                 {{"value", make_tensor<int32_t>({1}, {0})}});
  }
  const ValueId ones = e.add("Equal", {e.required(kMask), e.constant(make_scalar<int32_t>(1))});
  return e.add("ReduceSum", {e.cast(ones, DataType::Int32), e.list({1})},
               {{"keepdims", int64_t{0}}});
}

void embed(Expansion& e, bool quantized) {
  const auto look_up = [&](size_t table, ValueId ids) {
    const ValueId rows = e.add("Gather", {e.required(table), ids});
    if (!quantized) return rows;
    return e.add("DequantizeLinear",
                 {rows, e.required(table + kToScale), e.required(table + kToZeroPoint)});
  };
  const auto parameter = [&](size_t i) {
    if (!quantized) return e.required(i);
    return e.dequantize_broadcasting(e.required(i), e.required(i + kToScale),
                                     e.required(i + kToZeroPoint));
  };
  const ValueId words = look_up(kWords, checked_ids(e, kIds));
  const ValueId places = !quantized && e.has(kPlaceIds) ? checked_ids(e, kPlaceIds)
                                                        : e.count_to(e.size(e.required(kIds), 1));
  ValueId sum = e.add("Add", {words, look_up(kPlaces, places)});
  if (e.has(kSegmentIds) || e.has(kSegments))
    sum = e.add("Add", {sum, look_up(kSegments, checked_ids(e, kSegmentIds))});
  e.give(0, e.add("LayerNormalization", {sum, parameter(kGain), parameter(kShift)}, last_axis(e)));
  if (e.wants(1)) e.give(1, count_ones(e));
  e.give(2, sum);
}

void expand_embedding(Expansion& e) {
  // `mask_index_type` tells only GPU kernels whether output 1 is read.
  e.accept(kPlaceIds + 1, 3, {"epsilon", "mask_index_type"});
  if (e.integer("mask_index_type", 0) != 0) e.require("mask_index_type", 1);
  embed(e, false);
}

void expand_quantized_embedding(Expansion& e) {
  e.accept(kShift + kToZeroPoint + 1, 2, {"epsilon", "mask_index_type"});
  if (e.integer("mask_index_type", 0) != 0) e.require("mask_index_type", 1);
  embed(e, true);
}

constexpr Expander kExpanders[] = {
    {{"", "SimplifiedLayerNormalization"}, expand_simplified},
    {{kMicrosoftDomain, "EmbedLayerNormalization"}, expand_embedding},
    {{kMicrosoftDomain, "QEmbedLayerNormalization"}, expand_quantized_embedding},
    {{kMicrosoftDomain, "SkipLayerNormalization"}, expand_skip},
    {{kMicrosoftDomain, "SkipSimplifiedLayerNormalization"}, expand_skip_simplified},
};

}  // namespace

std::span<const Expander> normalization_expanders() { return kExpanders; }

}  // namespace octet
