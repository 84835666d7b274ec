// Finds attention where a graph spells it out.

#include <cmath>

#include "ops/common/checks.h"
#include "ops/patterns/match_activation.h"
#include "providers/fp32/attention.h"

namespace octet::fp32 {
namespace {

struct FoundMask {
  ValueId value;
  ValueId scores;  ///< Whose shape it is broadcast to.
  MaskRule rule;
  std::vector<NodeId> nodes = {};  ///< Looked through.
};

/// What the nodes between the two products come to.
struct Pattern {
  float scale = 1;
  float cap = 0;
  std::vector<FoundMask> masks;
  bool zeroes_nan = false;
};

bool take_scaling(ClaimContext& context, Cursor& cursor, Pattern& pattern) {
  const Node* node = cursor.next();
  const auto factor = node ? constant_factor(context, *node, cursor.value) : std::nullopt;
  if (!factor || !context.same_shape(node->output(), cursor.value)) return false;
  (pattern.cap == 0 ? pattern.scale : pattern.cap) *= *factor;
  for (FoundMask& mask : pattern.masks) {
    mask.rule.if_true *= *factor;
    mask.rule.if_false *= *factor;
  }
  cursor.advance();
  return true;
}

/// Reads past the nodes that make a float mask of a boolean one, or negate that.
void simplify(ClaimContext& context, FoundMask& mask) {
  using Kind = MaskRule::Kind;
  const auto read_past = [&](const Node* node) {
    if (!node || !context.readable(node->input(0)) ||
        !context.same_shape(node->input(0), mask.value)) {
      return false;
    }
    mask.nodes.push_back(context.uses().producer(mask.value));
    mask.value = node->input(0);
    return true;
  };
  if (mask.rule.kind == Kind::AddsFloat) {
    const Node* where = context.source(mask.value, "Where");
    const auto if_true = where ? context.scalar(where->input(1)) : std::nullopt;
    const auto if_false = where ? context.scalar(where->input(2)) : std::nullopt;
    if (!if_true || !if_false || !read_past(where)) return;
    mask.rule = {Kind::AddsChoice, *if_true, *if_false};
  }
  if (!read_past(context.source(mask.value, "Not"))) return;
  std::swap(mask.rule.if_true, mask.rule.if_false);
  if (mask.rule.kind != Kind::AddsChoice) {
    mask.rule.kind =
        mask.rule.kind == Kind::ReplacesIfTrue ? Kind::ReplacesIfFalse : Kind::ReplacesIfTrue;
  }
}

bool take_mask(ClaimContext& context, Cursor& cursor, Pattern& pattern) {
  using Kind = MaskRule::Kind;
  FoundMask mask{cursor.next_operand("Add"), cursor.value, {}};
  if (const Node* where = cursor.next("Where")) {
    const bool fills_if_true = where->input(2) == cursor.value;
    const std::optional<float> fill = context.scalar(where->input(fills_if_true ? 1 : 2));
    if (!fill || !context.same_shape(where->output(), cursor.value)) return false;
    mask.value = where->input(0);
    mask.rule = {fills_if_true ? Kind::ReplacesIfTrue : Kind::ReplacesIfFalse, *fill, *fill};
  }
  const auto is_for_each_key = [value = mask.value, scores = cursor.value](const ShapeTable& s) {
    return !s[value].empty() && s[value].back() == s[scores].back();
  };
  if (mask.value == ValueId::None || pattern.masks.size() == kMostMasks ||
      !context.ask(is_for_each_key)) {
    return false;
  }
  simplify(context, mask);
  pattern.masks.push_back(std::move(mask));
  cursor.advance();
  return true;
}

bool take_cap(Cursor& cursor, Pattern& pattern) {
  if (pattern.cap != 0 || !pattern.masks.empty() || !cursor.take("Tanh")) return false;
  pattern.cap = 1;
  return true;
}

/// Takes them, up to but not including the second MatMul.
std::optional<Pattern> take_softmax(ClaimContext& context, Cursor& cursor) {
  Pattern pattern;
  while (take_scaling(context, cursor, pattern) || take_mask(context, cursor, pattern) ||
         take_cap(cursor, pattern) || take_regrouping(context, cursor)) {
  }
  const Node* softmax = cursor.take("Softmax");
  const size_t rank = context.rank(cursor.value);
  if (!softmax || axis_attribute(*softmax, rank, softmax->opset < 13 ? 1 : -1) + 1 != rank) {
    return std::nullopt;
  }
  const auto zeroes_nan = [](const Activation& f) {
    return f.curve == Curve::NanTo && f.alpha == 0;
  };
  pattern.zeroes_nan = take_activation(cursor, zeroes_nan).has_value();
  while (take_regrouping(context, cursor)) {
  }
  return pattern;
}

}  // namespace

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
  const auto keeps_heads = [weights, result](const ShapeTable& s) {
    return std::equal(s[weights].begin(), s[weights].end() - 1, s[result].begin());
  };
  if (context.rank(v) < 2 || context.rank(result) != context.rank(weights) ||
      !same_matrices(context, scores, weights) || !context.ask(keeps_heads)) {
    return declined;
  }
  for (const FoundMask& mask : pattern.masks) {
    if (!same_matrices(context, scores, mask.scores)) return declined;
  }

  const Node* transpose = take_output_transpose(context, cursor);
  Claim claim = start_claim(cursor.nodes, "attention");
  std::vector views = {deepest_view(context, q, {true}),
                       deepest_view(context, k, {true, ViewRules::Adjacent::Any}),
                       deepest_view(context, v, {false, ViewRules::Adjacent::Any})};
  for (const FoundMask& mask : pattern.masks) {
    views.push_back(deepest_view(context, mask.value));
    claim.nodes.insert(claim.nodes.end(), mask.nodes.begin(), mask.nodes.end());
  }
  for (const StridedView& view : views) view.add_to(claim);
  claim.outputs = {{cursor.value}};
  claim.bind = [=](const ShapeTable& shapes, Target& target) {
    const Shape& all = shapes[scores];
    Attention attention{
        .heads = product(all, 0, all.size() - 2),
        .queries = all[all.size() - 2],
        .keys = all.back(),
        .key_size = shapes[q].back(),
        .value_size = shapes[result].back(),
        .scale = pattern.scale * views[0].scale * views[1].scale,
        .cap = pattern.cap,
        .zeroed = pattern.zeroes_nan ? ZeroedRows::AnyNan : ZeroedRows::None,
        .q = *views[0].matrices(shapes, with_matrix_of(all, shapes[q])),
        .k = *views[1].matrices(shapes, with_matrix_of(all, shapes[k])),
        .v = *views[2].matrices(shapes, with_matrix_of(shapes[result], shapes[v])),
        .out = output_matrices(shapes, result, transpose),
    };
    for (const FoundMask& mask : pattern.masks) {
      const int m = attention.mask_count++;
      attention.masks[m] = {*views[3 + m].matrices(shapes, shapes[mask.scores]), mask.rule};
    }
    return bind_attention(routines_for(target), attention);
  };
  return claim;
}

}  // namespace octet::fp32
