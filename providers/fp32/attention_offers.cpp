// Finds attention in a graph, as one operator or spelled out.

#include <cmath>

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

/// The nodes from the first product to the second.
class Pattern {
 public:
  Pattern(ClaimContext& context, NodeId id, std::vector<NodeId>& nodes)
      : context_(context),
        nodes_(nodes),
        value_(context.graph()[id].output()),
        shape_(context.shape(value_)) {}

  /// Returns the second MatMul, or null.
  const Node* match() {
    const auto take_factor = [&](const Node& node) {
      const std::optional<float> factor = constant_factor(context_, node, value_);
      scale *= factor.value_or(1);
      return factor.has_value();
    };
    if (!take("Mul", take_factor)) take("Div", take_factor);
    take("Add", [&](const Node& node) {
      mask = other_input(node, value_);
      return true;
    });
    const bool along_keys = take("Softmax", [&](const Node& node) {
      const int64_t axis = node.attributes.integer("axis", node.opset < 13 ? 1 : -1);
      return resolve_axis(axis, shape_.size()) + 1 == shape_.size();
    });
    if (!along_keys) return nullptr;
    take_nan_guard();
    const Node* second = follow(context_, value_, "MatMul", nodes_);
    return second && second->input(0) == value_ ? second : nullptr;
  }

  float scale = 1;
  ValueId mask = ValueId::None;
  bool zeroes_nan = false;

 private:
  template <typename Accept>
  bool take(std::string_view type, const Accept& accept) {
    std::vector<NodeId> next;
    const Node* node = follow(context_, value_, type, next);
    if (!node || context_.shape(node->output()) != shape_ || !accept(*node)) return false;
    nodes_.push_back(next.front());
    value_ = node->output();
    return true;
  }

  void take_nan_guard() {
    const auto guard = match_fusable_activation(context_, value_);
    if (!guard || guard->activation.curve != Curve::NanTo || guard->activation.alpha != 0) return;
    nodes_.insert(nodes_.end(), guard->nodes.begin(), guard->nodes.end());
    value_ = guard->output;
    zeroes_nan = true;
  }

  ClaimContext& context_;
  std::vector<NodeId>& nodes_;
  ValueId value_;
  const Shape& shape_;
};

/// Adds the output, past a Transpose that leaves its rows whole.
HeadMatrices claim_output(const ClaimContext& context, Claim& claim, ValueId output) {
  const Shape& shape = context.shape(output);
  const size_t rank = shape.size();
  Shape strides = strides_of(shape);
  std::vector<NodeId> next;
  const Node* transpose = follow(context, output, "Transpose", next);
  const Shape permutation = transpose ? transpose_permutation(*transpose, rank) : Shape{};
  if (transpose && static_cast<size_t>(permutation.back()) + 1 == rank) {
    claim.nodes.push_back(next.front());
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
  Claim claim = start_claim(context, id, "attention");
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
  Claim claim = start_claim(context, id, "attention");
  Pattern pattern(context, id, claim.nodes);
  const Node* second = pattern.match();
  if (!second) return declined;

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
    const HeadMatrices found = matrices_of(context.shape(value), view.strides, rank);
    const bool packed = !claim.inputs.empty();
    const bool scales_scores = claim.inputs.size() < 2;
    if (!(found.column_stride == 1 || (packed && found.row_stride <= 1)) ||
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
