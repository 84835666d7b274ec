// Operators that keep their input's elements in order, or read only its shape.

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void copy_input(const OpCall& call) { convert_elements(call.inputs[0], call.outputs[0]); }

void infer_identity(const InferContext& context) {
  context.set_output(0, context.input(0).type, context.input(0).shape);
}

// Before opset 12 there is no training mode.
void infer_dropout(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kFloats);
  context.set_output(0, x.type, x.shape);
  context.set_output(1, context.node.opset < 10 ? x.type : DataType::Bool, x.shape);
}

void run_dropout(const OpCall& call) {
  if (call.has_output(0)) copy_input(call);
  if (call.has_output(1)) fill_elements(call.outputs[1], 1);
}

void infer_reshape(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!typed_input(context, 1, kIndices).data) return;
  const Shape wanted = integer_list(*context.inputs[1].data);
  const bool zero_copies = context.node.attributes.integer("allowzero", 0) == 0;
  Shape shape = wanted;
  int64_t* inferred = nullptr;
  bool valid = true;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == -1 && !inferred) {
      inferred = &shape[i];
      shape[i] = 1;
    } else if (shape[i] == 0 && zero_copies) {
      valid = valid && i < x.shape.size();
      if (valid) shape[i] = x.shape[i];
    }
    valid = valid && shape[i] >= 0;
  }
  if (valid && inferred) {
    valid = shape.elements() > 0;
    if (valid) *inferred = x.shape.elements() / shape.elements();
  }
  if (!valid || shape.elements() != x.shape.elements()) {
    invalid("cannot reshape {} to {}", to_string(x.shape), to_string(wanted));
  }
  context.set_output(0, x.type, shape);
}

void infer_flatten(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  const size_t rank = x.shape.size();
  const int64_t given = context.node.attributes.integer("axis", 1);
  const size_t axis = given == static_cast<int64_t>(rank) ? rank : checked_axis(given, rank);
  context.set_output(0, x.type,
                     {sub_shape(x.shape, 0, axis).elements(), sub_shape(x.shape, axis).elements()});
}

void infer_squeeze(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!elements_known(context, {1})) return;
  const Shape axes = integer_list(context.node, "axes", elements_of(context, 1));
  const uint32_t listed = axis_mask(axes, x.shape.size());
  Shape shape;
  for (size_t i = 0; i < x.shape.size(); ++i) {
    const bool dropped = axes.empty() ? x.shape[i] == 1 : (listed >> i & 1) != 0;
    if (!dropped) {
      shape.push_back(x.shape[i]);
    } else if (x.shape[i] != 1) {
      invalid("cannot squeeze axis {} of {}", i, to_string(x.shape));
    }
  }
  context.set_output(0, x.type, shape);
}

void infer_unsqueeze(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!context.node.attributes.has("axes") && !context.input(1).data) return;
  const Shape axes = integer_list(context.node, "axes", elements_of(context, 1));
  Shape shape = filled_shape(x.shape.size() + axes.size(), 1);
  const uint32_t added = axis_mask(axes, shape.size());
  for (size_t i = 0, next = 0; i < shape.size(); ++i) {
    if (!(added >> i & 1)) shape[i] = x.shape[next++];
  }
  context.set_output(0, x.type, shape);
}

Shape selected_dimensions(const Node& node, const Shape& shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const int64_t value = node.attributes.integer(name, fallback);
    return static_cast<size_t>(std::clamp<int64_t>(value < 0 ? value + rank : value, 0, rank));
  };
  return sub_shape(shape, bound("start", 0), bound("end", rank));
}

void infer_shape(const InferContext& context) {
  const size_t count = selected_dimensions(context.node, context.input(0).shape).size();
  context.set_output(0, DataType::Int64, {static_cast<int64_t>(count)});
}

void run_shape(const OpCall& call) {
  const Shape dims = selected_dimensions(call.node, call.inputs[0].shape());
  std::copy(dims.begin(), dims.end(), call.outputs[0].values<int64_t>().begin());
}

void infer_size(const InferContext& context) {
  context.input(0);
  context.set_output(0, DataType::Int64, {});
}

void run_size(const OpCall& call) { store(call.outputs[0], 0, count_of(call.inputs[0])); }

constexpr OpDef kViewOps[] = {
    {"Dropout", 7, infer_dropout, run_dropout, 1, Trait::View},
    {"Flatten", 1, infer_flatten, copy_input, 1, Trait::Reshapes},
    {"Identity", 1, infer_identity, copy_input, 1, Trait::Reshapes | Trait::Elementwise},
    {"Reshape", 5, infer_reshape, copy_input, 2, Trait::Reshapes},
    {"Shape", 1, infer_shape, run_shape, 1, Trait::ShapeOnly},
    {"Size", 1, infer_size, run_size, 1, Trait::ShapeOnly},
    {"Squeeze", 1, infer_squeeze, copy_input, 2, Trait::Reshapes},
    {"Unsqueeze", 1, infer_unsqueeze, copy_input, 2, Trait::Reshapes},
};

}  // namespace

std::span<const OpDef> view_ops() { return kViewOps; }

}  // namespace octet
