#include "ops/patterns/pattern_context.h"

#include <algorithm>

namespace octet {

const Tensor* PatternContext::single_constant(ValueId value) {
  const Tensor* tensor = constant(value);
  return tensor && tensor->size() == 1 ? tensor : nullptr;
}

std::optional<float> PatternContext::scalar(ValueId value) {
  const Tensor* tensor = single_constant(value);
  if (!tensor || tensor->type() != DataType::Float32) return std::nullopt;
  return tensor->values<float>()[0];
}

NodeId PatternContext::fusable_consumer(ValueId value) const {
  const NodeId consumer = uses().sole_consumer(value);
  return consumer != NodeId::None && available(consumer) ? consumer : NodeId::None;
}

const Node* PatternContext::source(ValueId value, std::string_view type) const {
  const NodeId id = uses().producer(value);
  return id != NodeId::None && graph()[id].is(type) ? &graph()[id] : nullptr;
}

const Node* PatternContext::sole_source(ValueId value, std::string_view type) const {
  const Node* node = source(value, type);
  return node && uses().sole_consumer(value) != NodeId::None ? node : nullptr;
}

const Node* PatternContext::look_through(ValueId value, std::string_view type) const {
  const Node* node = sole_source(value, type);
  const auto can_read = [&](ValueId input) { return readable(input); };
  return node && std::ranges::all_of(node->inputs, can_read) ? node : nullptr;
}

}  // namespace octet
