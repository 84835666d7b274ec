// Finds attention in a graph, as one operator or spelled out.

#include <array>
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
  const size_t rank = context.rank(cursor.value);
  if (!softmax || axis_attribute(*softmax, rank, softmax->opset < 13 ? 1 : -1) + 1 != rank) {
    return std::nullopt;
  }
  const auto zeroes_nan = [](const Activation& f) {
    return f.curve == Curve::NanTo && f.alpha == 0;
  };
  pattern.zeroes_nan = take_activation(cursor, zeroes_nan).has_value();
  return pattern;
}

/// Takes a Transpose of the result that leaves its rows whole.
const Node* take_output_transpose(const ClaimContext& context, Cursor& cursor) {
  const size_t rank = context.rank(cursor.value);
  const Node* transpose = cursor.next("Transpose");
  if (!transpose || static_cast<size_t>(transpose_permutation(*transpose, rank).back()) + 1 != rank)
    return nullptr;
  cursor.advance();
  return transpose;
}

HeadMatrices output_matrices(const ShapeTable& shapes, ValueId result, const Node* transpose) {
  const Shape& shape = shapes[result];
  Shape strides = strides_of(shape);
  if (transpose) {
    const Shape permutation = transpose_permutation(*transpose, shape.size());
    const Shape moved = strides_of(shapes[transpose->output()]);
    for (size_t axis = 0; axis < shape.size(); ++axis) strides[permutation[axis]] = moved[axis];
  }
  return matrices_of(shape, strides, shape.size());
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

Attention attention_of(const Node& node, const ShapeTable& shapes) {
  const auto tokens = [&](ValueId value, std::string_view heads) {
    return Tokens(shapes[value], node.attributes.integer(heads, 1));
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
    attention.boolean_mask = shapes.type(mask) == DataType::Bool;
    attention.mask = own_heads(broadcast_strides(shapes[mask], strides_of(shapes[mask]), 4));
  }
  return attention;
}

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
  if (const ValueId mask = node.input(3); mask != ValueId::None) {
    const auto is_for_each_key = [mask, k = node.input(1)](const ShapeTable& shapes) {
      return shapes[mask].back() == shapes[k][shapes[k].size() - 2];
    };
    if ((context.type(mask) != DataType::Bool && context.type(mask) != DataType::Float32) ||
        !context.ask(is_for_each_key)) {
      return Declined{"its mask is not a float or a boolean for each key"};
    }
  }
  Claim claim = start_claim({id}, "attention");
  claim.inputs = {{node.input(0)}, {node.input(1)}, {node.input(2)}, {node.input(3)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    return bind_attention(routines_for(target), attention_of(node, shapes));
  };
  return claim;
}

Offer offer_spelled_attention(ClaimContext& context, NodeId id) {
  const Declined declined{"it does not start an attention"};
  const Node& first = context.graph()[id];
  const ValueId q = first.input(0);
  const ValueId k = first.input(1);
  if (context.rank(q) < 2 || context.rank(k) < 2) return declined;
  Cursor cursor = Cursor::after(context, id);
  const std::optional<Pattern> found = take_softmax(context, cursor);
  const ValueId weights = cursor.value;
  const Node* second = found ? cursor.take("MatMul") : nullptr;
  if (!second || second->input(0) != weights) return declined;
  const Pattern& pattern = *found;
  const ValueId v = second->input(1);
  const ValueId scores = first.output();
  const ValueId result = second->output();
  const size_t rank = context.rank(scores);
  const auto keeps_heads_and_keys = [scores, result, mask = pattern.mask](const ShapeTable& s) {
    return std::equal(s[scores].begin(), s[scores].end() - 1, s[result].begin()) &&
           (mask == ValueId::None || (!s[mask].empty() && s[mask].back() == s[scores].back()));
  };
  if (context.rank(v) < 2 || context.rank(result) != rank || !context.ask(keeps_heads_and_keys))
    return declined;

  const Node* transpose = take_output_transpose(context, cursor);
  Claim claim = start_claim(cursor.nodes, "attention");
  const std::array<ValueId, 3> values = {q, k, v};
  std::array<StridedView, 3> views;
  float scale = pattern.scale;
  for (size_t i = 0; i < views.size(); ++i) {
    StridedView& view = views[i] = deepest_view(context, values[i]);
    const auto is_readable = [view, value = values[i], rank,
                              packed = i > 0](const ShapeTable& shapes) {
      const HeadMatrices own = matrices_of(shapes[value], *view.strides(shapes), rank);
      return own.column_stride == 1 || (packed && own.row_stride <= 1);
    };
    const bool scales_scores = i < 2;
    if (!(scales_scores || view.scale == 1) || !context.ask(is_readable)) view = {{values[i]}};
    scale *= view.scale;
    claim.inputs.push_back(view.source);
    claim.nodes.insert(claim.nodes.end(), view.nodes.begin(), view.nodes.end());
  }
  claim.inputs.push_back({pattern.mask});
  claim.outputs = {{cursor.value}};
  claim.bind = [=](const ShapeTable& shapes, Target& target) {
    const Shape& all = shapes[scores];
    Attention attention{all,  all[rank - 2], all.back(), shapes[q].back(), shapes[result].back(),
                        scale};
    if (pattern.zeroes_nan) attention.zeroed = ZeroedRows::AnyNan;
    attention.heads.resize(rank - 2);
    const auto matrices = [&](size_t i) {
      return matrices_of(shapes[values[i]], *views[i].strides(shapes), rank);
    };
    attention.q = matrices(0);
    attention.k = matrices(1);
    attention.v = matrices(2);
    if (pattern.mask != ValueId::None)
      attention.mask = matrices_of(shapes[pattern.mask], strides_of(shapes[pattern.mask]), rank);
    attention.out = output_matrices(shapes, result, transpose);
    return bind_attention(routines_for(target), attention);
  };
  return claim;
}

}  // namespace octet::fp32
