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
  const Layout layout = context.layout(value);
  return {{value, layout}, strides_of(context.shape(value), layout)};
}

std::optional<StridedView> view_through(ClaimContext& context, ValueId value, int depth) {
  const Shape& shape = context.shape(value);
  if (const Node* transpose = context.look_through(value, "Transpose")) {
    StridedView view = view_of(context, transpose->input(0), depth);
    const Shape strides = std::exchange(view.strides, {});
    for (const int64_t axis : transpose_permutation(*transpose, shape.size())) {
      view.strides.push_back(strides[axis]);
    }
    return view;
  }
  if (const Node* reshape = context.look_through(value, "Reshape")) {
    StridedView view = view_of(context, reshape->input(0), depth);
    const auto strides = reshaped_strides(context.shape(reshape->input(0)), view.strides, shape);
    // A Reshape alone costs nothing, and may be a step of another provider.
    if (!strides || view.nodes.empty()) return std::nullopt;
    view.strides = *strides;
    return view;
  }
  const Node* node = context.look_through(value, "Mul");
  if (!node) node = context.look_through(value, "Div");
  if (!node) return std::nullopt;
  for (const ValueId input : node->inputs) {
    const std::optional<float> factor = constant_factor(context, *node, input);
    if (!factor || context.shape(input) != shape) continue;
    StridedView view = view_of(context, input, depth);
    view.scale *= *factor;
    return view;
  }
  return std::nullopt;
}

}  // namespace

StridedView direct_view(const ClaimContext& context, ValueId value) {
  return {{value}, strides_of(context.shape(value))};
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
