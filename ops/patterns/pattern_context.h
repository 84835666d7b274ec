#pragma once

#include <optional>

#include "runtime/graph/graph.h"
#include "runtime/graph/uses.h"

namespace octet {

/// What a matcher may ask about a graph. A plan answers for the providers, and `WholeGraph` for the
/// quantizer, so that both see the same patterns.
class PatternContext {
 public:
  virtual ~PatternContext() = default;

  virtual const Graph& graph() const = 0;
  virtual const Uses& uses() const = 0;
  /// The value's elements if they are fixed, else null; `ValueId::None` is allowed. In a plan,
  /// dequantized weights count, and are computed on the first request. So do short shape values,
  /// which the request pins, and all shape values if the model's input shapes are fixed.
  virtual const Tensor* constant(ValueId value) = 0;
  /// The same if it has one element.
  virtual const Tensor* single_constant(ValueId value);
  virtual bool same_shape(ValueId a, ValueId b) const = 0;
  /// Whether a node may still become part of a pattern.
  virtual bool available(NodeId node) const = 0;
  /// Whether a step could read the value: it has elements, and no earlier pattern keeps it inside.
  virtual bool readable(ValueId value) const = 0;

  /// The value of a float32 constant of one element.
  std::optional<float> scalar(ValueId value);
  /// The node that is the value's only use, if it is available; else `None`.
  NodeId fusable_consumer(ValueId value) const;
  /// The value's producer if it is the standard operator `type`, else null.
  const Node* source(ValueId value, std::string_view type) const;
  /// Likewise, if the value has one use.
  const Node* sole_source(ValueId value, std::string_view type) const;
  /// Likewise, if a step could also read that node's inputs instead of the value.
  const Node* look_through(ValueId value, std::string_view type) const;

  DataType type(ValueId value) const { return graph()[value].type; }
};

/// A graph without shapes, none of whose nodes is taken. Operands are assumed not to broadcast.
class WholeGraph : public PatternContext {
 public:
  /// Both must outlive it.
  WholeGraph(const Graph& graph, const Uses& uses) : graph_(graph), uses_(uses) {}

  const Graph& graph() const override { return graph_; }
  const Uses& uses() const override { return uses_; }
  const Tensor* constant(ValueId value) override { return graph_.constant(value); }
  bool same_shape(ValueId /*a*/, ValueId /*b*/) const override { return true; }
  bool available(NodeId /*node*/) const override { return true; }
  bool readable(ValueId value) const override { return value != ValueId::None; }

 private:
  const Graph& graph_;
  const Uses& uses_;
};

}  // namespace octet
