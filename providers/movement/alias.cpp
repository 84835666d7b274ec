#include "providers/movement/alias.h"

#include <algorithm>

#include "ops/op.h"
#include "providers/movement/loops.h"

namespace octet {
namespace {

bool transpose_keeps_bytes(const Node& node, const Shape& shape, Layout from, Layout to) {
  const auto rank = static_cast<int64_t>(shape.size());
  const auto perm = node.attributes.integers("perm");
  Shape before;
  Shape after;
  for (const int64_t axis : memory_order(rank, from)) {
    if (shape[axis] != 1) before.push_back(axis);
  }
  for (const int64_t axis : memory_order(rank, to)) {
    const int64_t source = perm.empty() ? rank - 1 - axis : (perm[axis] + rank) % rank;
    if (shape[source] != 1) after.push_back(source);
  }
  return before == after;
}

/// Regrouping the spatial axes leaves channels-last memory as it is.
bool keeps_batch_and_channels(const Shape& from, const Shape& to) {
  return from.size() > 2 && to.size() > 2 && from[0] == to[0] && from[1] == to[1];
}

std::optional<Layout> alias_layout(const ClaimContext& context, const Node& node, ValueId from,
                                   ValueId to, Layout& input) {
  if (has_trait(node, Trait::View)) {
    const auto keeps = [=](const ShapeTable& s) {
      return keeps_batch_and_channels(s[from], s[to]);
    };
    if (input == Layout::ChannelsLast && !context.ask(keeps)) input = Layout::Plain;
    return input;
  }
  if (!node.is("Transpose")) return std::nullopt;
  return context.ask([&node, from, input](const ShapeTable& shapes) -> std::optional<Layout> {
    const Shape& shape = shapes[from];
    if (transpose_keeps_bytes(node, shape, input, Layout::Plain)) return Layout::Plain;
    if (shape.size() > 2 && transpose_keeps_bytes(node, shape, input, Layout::ChannelsLast))
      return Layout::ChannelsLast;
    return std::nullopt;
  });
}

}  // namespace

std::optional<Claim> claim_alias(const ClaimContext& context, NodeId id, ValueId input,
                                 ValueId output) {
  const Node& node = context.graph()[id];
  if (input == ValueId::None || output == ValueId::None || node.output(1) != ValueId::None) {
    return std::nullopt;
  }
  Layout from = context.layout(input);
  const std::optional<Layout> to = alias_layout(context, node, input, output, from);
  if (!to) return std::nullopt;
  Claim claim;
  claim.nodes = {id};
  claim.inputs = {{input, from}};
  claim.outputs = {{output, *to}};
  claim.kernel_name = "view";
  return claim;
}

}  // namespace octet
