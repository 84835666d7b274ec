#include "providers/fp32/strided_view.h"

#include <cmath>
#include <utility>

#include "ops/params/movement.h"
#include "ops/patterns/match_activation.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

/// Longer than any exporter's chain; it bounds the recursion.
constexpr int kMaxDepth = 8;

/// The view of a node's output, if the node can be looked through.
std::optional<StridedView> view_through(ClaimContext& context, ValueId value, int depth);

StridedView view_of(ClaimContext& context, ValueId value, int depth) {
  if (auto view = depth < kMaxDepth ? view_through(context, value, depth + 1) : std::nullopt) {
    view->nodes.push_back(context.uses().producer(value));
    return std::move(*view);
  }
  return {{value, context.layout(value)}};
}

std::optional<StridedView> view_through(ClaimContext& context, ValueId value, int depth) {
  if (const Node* transpose = context.look_through(value, "Transpose")) {
    StridedView view = view_of(context, transpose->input(0), depth);
    view.moves.push_back(transpose);
    return view;
  }
  if (const Node* reshape = context.look_through(value, "Reshape")) {
    StridedView view = view_of(context, reshape->input(0), depth);
    view.moves.push_back(reshape);
    // A Reshape alone costs nothing, and may be a step of another provider.
    if (view.nodes.empty() ||
        !context.ask([view](const ShapeTable& s) { return view.strides(s).has_value(); }))
      return std::nullopt;
    return view;
  }
  const Node* node = context.look_through(value, "Mul");
  if (!node) node = context.look_through(value, "Div");
  if (!node) return std::nullopt;
  for (const ValueId input : node->inputs) {
    const std::optional<float> factor = constant_factor(context, *node, input);
    if (!factor || !context.same_shape(input, value)) continue;
    StridedView view = view_of(context, input, depth);
    view.scale *= *factor;
    return view;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Shape> StridedView::strides(const ShapeTable& shapes) const {
  std::optional<Shape> result = strides_of(shapes[source.value], source.layout);
  for (const Node* move : moves) {
    if (move->is("Transpose")) {
      const Shape before = std::exchange(*result, {});
      for (const int64_t axis : transpose_permutation(*move, before.size()))
        result->push_back(before[axis]);
    } else if (!(result =
                     reshaped_strides(shapes[move->input(0)], *result, shapes[move->output()]))) {
      break;
    }
  }
  return result;
}

StridedView deepest_view(ClaimContext& context, ValueId value) {
  return view_of(context, value, 0);
}

std::optional<float> constant_factor(ClaimContext& context, const Node& node, ValueId value) {
  if (!node.is("Mul") && !(node.is("Div") && node.input(0) == value)) return std::nullopt;
  const std::optional<float> number = context.scalar(other_input(node, value));
  if (!number || !std::isnormal(*number)) return std::nullopt;
  return node.is("Div") ? 1 / *number : *number;
}

}  // namespace octet::fp32
