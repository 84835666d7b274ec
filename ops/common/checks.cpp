#include "ops/common/checks.h"

#include <algorithm>

namespace octet {

const TensorInfo& typed_input(const InferContext& context, size_t i, Types allowed) {
  const TensorInfo& input = context.input(i);
  if (contains(allowed, input.type)) return input;
  std::string names;
  for (int32_t number = 1; number <= static_cast<int32_t>(DataType::Int4); ++number) {
    const auto type = static_cast<DataType>(number);
    if (contains(allowed, type)) names += (names.empty() ? "" : " or ") + to_string(type);
  }
  invalid("input {} has the type {}, but must be {}", i, to_string(input.type), names);
}

const TensorInfo& shaped_input(const InferContext& context, size_t i, Types allowed,
                               const Shape& shape) {
  const TensorInfo& input = typed_input(context, i, allowed);
  if (input.shape != shape) {
    invalid("input {} has the shape {}, but must be {}", i, to_string(input.shape),
            to_string(shape));
  }
  return input;
}

const TensorInfo& scalar_input(const InferContext& context, size_t i, Types allowed) {
  const TensorInfo& input = typed_input(context, i, allowed);
  if (input.shape.elements() != 1) {
    invalid("input {} has the shape {}, but must be a scalar", i, to_string(input.shape));
  }
  return input;
}

void require_rank(const InferContext& context, size_t i, size_t least, size_t most) {
  const Shape& shape = context.input(i).shape;
  if (shape.size() >= least && shape.size() <= most) return;
  const bool too_few = shape.size() < least;
  const char* bound = too_few ? "at least " : "at most ";
  invalid("input {} has the shape {}, but its rank must be {}{}", i, to_string(shape),
          least == most ? "" : bound, too_few ? least : most);
}

bool elements_known(const InferContext& context, std::initializer_list<size_t> inputs) {
  return std::ranges::all_of(
      inputs, [&](size_t i) { return !context.has_input(i) || context.inputs[i].data; });
}

const Tensor* elements_of(const InferContext& context, size_t i) {
  return context.has_input(i) ? context.inputs[i].data : nullptr;
}

const Tensor* elements_of(const OpCall& call, size_t i) {
  return call.has_input(i) ? &call.inputs[i] : nullptr;
}

DataType type_attribute(const Node& node, std::string_view name, std::optional<DataType> fallback) {
  if (fallback && node.attributes.integer(name, 0) == 0) return *fallback;
  const int64_t number = node.attributes.integer(name);
  const auto type = static_cast<DataType>(number);
  if (static_cast<int64_t>(type) != number || element_size(type) == 0) {
    fail(ErrorCode::Unsupported, "attribute '{}' names element type {}, which is not supported",
         name, number);
  }
  return type;
}

Shape integer_list(const Tensor& tensor) {
  if (!contains(kIndices, tensor.type()) || tensor.shape().size() > 1) {
    invalid("expected a list of int32 or int64, but got a {} tensor of shape {}",
            to_string(tensor.type()), to_string(tensor.shape()));
  }
  if (tensor.type() == DataType::Int64) return tensor.values<int64_t>();
  Shape list;
  for (const int32_t value : tensor.values<int32_t>()) list.push_back(value);
  return list;
}

Shape integer_list(const Node& node, std::string_view attribute, const Tensor* tensor) {
  return tensor ? integer_list(*tensor) : Shape(node.attributes.integers(attribute));
}

size_t checked_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) invalid("axis {} is out of range for rank {}", axis, rank);
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

size_t axis_attribute(const Node& node, size_t rank, std::optional<int64_t> fallback) {
  return checked_axis(node.attributes.integer("axis", fallback), rank);
}

uint32_t axis_mask(const Shape& axes, size_t rank) {
  uint32_t mask = 0;
  for (const int64_t axis : axes) {
    const uint32_t bit = 1U << checked_axis(axis, rank);
    if (mask & bit) invalid("axis {} is listed twice", axis);
    mask |= bit;
  }
  return mask;
}

}  // namespace octet
