// Finds attention in a graph, as one operator or spelled out.

#include <cmath>

#include "ops/common/checks.h"
#include "ops/params/movement.h"
#include "ops/patterns/match_activation.h"
#include "providers/fp32/attention.h"
#include "providers/fp32/strided_view.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

/// For an array that is broadcast to `rank` axes.
HeadMatrices matrices_of(const Shape& shape, const Shape& strides, size_t rank) {
  const Shape all = broadcast_strides(shape, strides, rank);
  return {all, all[rank - 2], shape.back() == 1 ? 1 : all[rank - 1]};
}

/// What the nodes between the two products come to.
struct Pattern {
  float scale = 1;
  ValueId mask = ValueId::None;
  bool zeroes_nan = false;
};

/// Takes them, up to but not including the second MatMul.
std::optional<Pattern> take_softmax(ClaimContext& context, Cursor& cursor) {
  Pattern pattern;
  const Node* scaling = cursor.next();
  const auto factor = scaling ? constant_factor(context, *scaling, cursor.value) : std::nullopt;
  if (factor && context.same_shape(scaling->output(), cursor.value)) {
    pattern.scale = *factor;
    cursor.advance();
  }
  pattern.mask = cursor.next_operand("Add");
  if (pattern.mask != ValueId::None) cursor.advance();
  const Node* softmax = cursor.take("Softmax");
  const size_t rank = context.shape(cursor.value).size();
  if (!softmax || axis_attribute(*softmax, rank, softmax->opset < 13 ? 1 : -1) + 1 != rank) {
    return std::nullopt;
  }
  const auto zeroes_nan = [](const Activation& f) {
    return f.curve == Curve::NanTo && f.alpha == 0;
  };
  pattern.zeroes_nan = take_activation(cursor, zeroes_nan).has_value();
  return pattern;
}

/// Adds the output, past a Transpose that leaves its rows whole.
HeadMatrices claim_output(ClaimContext& context, Claim& claim, ValueId output) {
  const Shape& shape = context.shape(output);
  const size_t rank = shape.size();
  Shape strides = strides_of(shape);
  const Node* transpose = Cursor{context, output}.next("Transpose");
  const Shape permutation = transpose ? transpose_permutation(*transpose, rank) : Shape{};
  if (transpose && static_cast<size_t>(permutation.back()) + 1 == rank) {
    claim.nodes.push_back(context.fusable_consumer(output));
    output = transpose->output();
    const Shape moved = strides_of(context.shape(output));
    for (size_t axis = 0; axis < rank; ++axis) strides[permutation[axis]] = moved[axis];
  }
  claim.outputs = {{output}};
  return matrices_of(shape, strides, rank);
}

/// An operand of the Attention operator as [batch, heads, tokens, size].
struct Tokens {
  Shape shape;
  Shape strides;

  /// With three axes, the last holds all the heads.
  Tokens(const Shape& own, int64_t heads) : shape(own), strides(strides_of(own)) {
    if (own.size() == 4) return;
    const int64_t size = own[2] / heads;
    shape = {own[0], heads, own[1], size};
    strides = {strides[0], size, strides[1], 1};
  }
};

}  // namespace

Offer offer_attention(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const auto used_from = [](const std::vector<ValueId>& values, size_t first) {
    return std::any_of(values.begin() + std::min(first, values.size()), values.end(),
                       [](ValueId value) { return value != ValueId::None; });
  };
  if (used_from(node.inputs, 4) || used_from(node.outputs, 1) || node.output() == ValueId::None ||
      node.attributes.real("softcap", 0) > 0 || context.type(node.input(2)) != DataType::Float32) {
    return Declined{"it has a cache, a soft cap or mixed types"};
  }
  const auto tokens = [&](ValueId value, std::string_view heads) {
    return Tokens(context.shape(value), node.attributes.integer(heads, 1));
  };
  const Tokens q = tokens(node.input(0), "q_num_heads");
  const Tokens k = tokens(node.input(1), "kv_num_heads");
  const Tokens v = tokens(node.input(2), "kv_num_heads");
  const int64_t group = q.shape[1] / k.shape[1];
  const float scale = node.attributes.real("scale", 1 / std::sqrt(static_cast<float>(q.shape[3])));
  Attention attention{
      {q.shape[0], k.shape[1], group}, q.shape[2], k.shape[2], q.shape[3], v.shape[3], scale};
  attention.causal = node.attributes.integer("is_causal", 0) != 0;
  attention.zeroed = ZeroedRows::WhollyMasked;
  // The heads of a group share their keys and values.
  const auto own_heads = [&](const Shape& strides) {
    return HeadMatrices{{strides[0], group * strides[1], strides[1]}, strides[2]};
  };
  attention.q = own_heads(q.strides);
  attention.k = {{k.strides[0], k.strides[1], 0}, 1, k.strides[2]};
  attention.v = {{v.strides[0], v.strides[1], 0}, v.strides[2]};
  attention.out = own_heads(tokens(node.output(), "q_num_heads").strides);
  if (const ValueId mask = node.input(3); mask != ValueId::None) {
    const Shape& shape = context.shape(mask);
    attention.boolean_mask = context.type(mask) == DataType::Bool;
    if (shape.back() != attention.keys ||
        (!attention.boolean_mask && context.type(mask) != DataType::Float32)) {
      return Declined{"its mask is not a float or a boolean for each key"};
    }
    attention.mask = own_heads(broadcast_strides(shape, strides_of(shape), 4));
  }
  Claim claim = start_claim({id}, "attention");
  claim.inputs = {{node.input(0)}, {node.input(1)}, {node.input(2)}, {node.input(3)}};
  claim.outputs = {{node.output()}};
  bind_attention(routines_for(context), attention, claim);
  return claim;
}

Offer offer_spelled_attention(ClaimContext& context, NodeId id) {
  const Declined declined{"it does not start an attention"};
  const Node& first = context.graph()[id];
  const ValueId q = first.input(0);
  const ValueId k = first.input(1);
  if (context.shape(q).size() < 2 || context.shape(k).size() < 2) return declined;
  Cursor cursor = Cursor::after(context, id);
  const std::optional<Pattern> found = take_softmax(context, cursor);
  const ValueId weights = cursor.value;
  const Node* second = found ? cursor.take("MatMul") : nullptr;
  if (!second || second->input(0) != weights) return declined;
  const Pattern& pattern = *found;
  Claim claim = start_claim(cursor.nodes, "attention");

  const ValueId v = second->input(1);
  const Shape& scores = context.shape(first.output());
  const Shape& result = context.shape(second->output());
  const size_t rank = scores.size();
  const int64_t keys = scores.back();
  if (context.shape(v).size() < 2 || result.size() != rank ||
      !std::equal(scores.begin(), scores.end() - 1, result.begin())) {
    return declined;
  }
  if (pattern.mask != ValueId::None &&
      (context.shape(pattern.mask).empty() || context.shape(pattern.mask).back() != keys)) {
    return declined;
  }

  Attention attention{scores,        scores[rank - 2], keys, context.shape(q).back(),
                      result.back(), pattern.scale};
  if (pattern.zeroes_nan) attention.zeroed = ZeroedRows::AnyNan;
  attention.heads.resize(rank - 2);
  const auto add_input = [&](ValueId value) {
    StridedView view = deepest_view(context, value);
    const HeadMatrices own = matrices_of(context.shape(value), view.strides, rank);
    const bool packed = !claim.inputs.empty();
    const bool scales_scores = claim.inputs.size() < 2;
    if (!(own.column_stride == 1 || (packed && own.row_stride <= 1)) ||
        !(scales_scores || view.scale == 1)) {
      view = direct_view(context, value);
    }
    attention.scale *= view.scale;
    claim.inputs.push_back(view.source);
    claim.nodes.insert(claim.nodes.end(), view.nodes.begin(), view.nodes.end());
    return matrices_of(context.shape(value), view.strides, rank);
  };
  attention.q = add_input(q);
  attention.k = add_input(k);
  attention.v = add_input(v);
  claim.inputs.push_back({pattern.mask});
  if (pattern.mask != ValueId::None) {
    const Shape& shape = context.shape(pattern.mask);
    attention.mask = matrices_of(shape, strides_of(shape), rank);
  }
  attention.out = claim_output(context, claim, second->output());
  bind_attention(routines_for(context), attention, claim);
  return claim;
}

}  // namespace octet::fp32
