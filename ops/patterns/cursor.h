#pragma once

#include <vector>

#include "ops/patterns/pattern_context.h"

namespace octet {

/// The end of a pattern that is being matched, and the nodes that it has taken so far. To try a
/// continuation that may fail halfway, match it on a copy and `move_to` that.
struct Cursor {
  PatternContext& context;
  ValueId value;
  std::vector<NodeId> nodes = {};

  /// A pattern that starts with `node`.
  static Cursor after(PatternContext& context, NodeId node) {
    return {context, context.graph()[node].output(), {node}};
  }

  /// The only reader of `value`, if it is free to fuse and is the standard operator `type`.
  const Node* next(std::string_view type = {}) const {
    const NodeId id = context.fusable_consumer(value);
    if (id == NodeId::None) return nullptr;
    const Node& node = context.graph()[id];
    return node.is(type.empty() ? node.op_type : type) ? &node : nullptr;
  }

  /// The other input of that reader, if it has two and its output keeps the shape; else `None`.
  ValueId next_operand(std::string_view type) const {
    const Node* node = next(type);
    const bool fits = node && node->inputs.size() == 2 && context.same_shape(node->output(), value);
    return fits ? other_input(*node, value) : ValueId::None;
  }

  /// Takes the reader, and moves to its output.
  void advance() {
    nodes.push_back(context.fusable_consumer(value));
    value = context.graph()[nodes.back()].output();
  }

  /// `next`, and then `advance` if there is one.
  const Node* take(std::string_view type) {
    const Node* node = next(type);
    if (node) advance();
    return node;
  }

  void move_to(Cursor&& ahead) {
    value = ahead.value;
    nodes = std::move(ahead.nodes);
  }
};

}  // namespace octet
