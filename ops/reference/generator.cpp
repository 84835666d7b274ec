// Operators that make a tensor out of attributes or a few numbers.

#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

/// A view of the node's one attribute.
Tensor constant_value(const Node& node) {
  const auto& entries = node.attributes.entries();
  if (entries.size() != 1) invalid("it must have one attribute, but has {}", entries.size());
  const auto& [name, value] = entries[0];
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::view(integer, {});
  if (const auto* real = std::get_if<float>(&value)) return Tensor::view(real, {});
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    return Tensor::view(integers->data(), {std::ssize(*integers)});
  }
  if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    return Tensor::view(reals->data(), {std::ssize(*reals)});
  }
  fail(ErrorCode::Unsupported, "attribute '{}' is not supported", name);
}

void infer_constant(const InferContext& context) {
  const Tensor value = constant_value(context.node);
  context.set_output(0, value.type(), value.shape());
}

void run_constant(const OpCall& call) {
  convert_elements(constant_value(call.node), call.outputs[0]);
}

Tensor fill_value(const Node& node) {
  static constexpr float kZero = 0;
  return node.attributes.has("value") ? node.attributes.tensor("value") : Tensor::view(&kZero, {});
}

void infer_constant_of_shape(const InferContext& context) {
  const Tensor value = fill_value(context.node);
  if (value.size() != 1) invalid("attribute 'value' must have one element");
  if (!typed_input(context, 0, kIndices).data) return;
  context.set_output(0, value.type(), integer_list(*context.inputs[0].data));
}

void run_constant_of_shape(const OpCall& call) {
  copy_view(fill_value(call.node), 0, {count_of(call.outputs[0])}, {0}, call.outputs[0]);
}

int64_t range_length(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  if (Reals(delta)[0] == 0) invalid("the step is zero");
  if (contains(kFloats, start.type())) {
    const double length = std::ceil((Reals(limit)[0] - Reals(start)[0]) / Reals(delta)[0]);
    if (!(length < 0x1p62)) invalid("the range has no end");
    return length > 0 ? static_cast<int64_t>(length) : 0;
  }
  const int64_t step = Integers(delta)[0];
  const int64_t span = checked_add(Integers(limit)[0], checked_multiply(Integers(start)[0], -1));
  if (span == 0 || (span > 0) != (step > 0)) return 0;
  return checked_add((span > 0 ? span - 1 : span + 1) / step, 1);
}

void infer_range(const InferContext& context) {
  const DataType type = scalar_input(context, 0, kFloats | kIndices | only(DataType::Int16)).type;
  for (const size_t i : {1, 2}) scalar_input(context, i, only(type));
  if (!elements_known(context, {0, 1, 2})) return;
  const auto& inputs = context.inputs;
  context.set_output(0, type, {range_length(*inputs[0].data, *inputs[1].data, *inputs[2].data)});
}

void run_range(const OpCall& call) {
  Tensor& y = call.outputs[0];
  with_wide_type(y.type(), [&]<typename Wide>(Wide) {
    const Wide start = Reader<Wide>(call.inputs[0])[0];
    const Wide step = Reader<Wide>(call.inputs[2])[0];
    for (int64_t i = 0; i < count_of(y); ++i) store(y, i, start + static_cast<Wide>(i) * step);
  });
}

void infer_one_hot(const InferContext& context) {
  const Shape& indices = typed_input(context, 0, kNumbers).shape;
  const TensorInfo& depth = scalar_input(context, 1, kNumbers);
  const DataType type = shaped_input(context, 2, kAnyType, {2}).type;
  const size_t axis = axis_attribute(context.node, indices.size() + 1, -1);
  if (!depth.data) return;
  const Shape leading = joined(sub_shape(indices, 0, axis), {Integers(*depth.data)[0]});
  context.set_output(0, type, joined(leading, sub_shape(indices, axis)));
}

void run_one_hot(const OpCall& call) {
  const Tensor& values = call.inputs[2];
  Tensor& y = call.outputs[0];
  const AxisSplit split(y.shape(), axis_attribute(call.node, y.shape().size(), -1));
  copy_view(values, 0, {count_of(y)}, {0}, y);
  for (int64_t line = 0; line < split.lines(); ++line) {
    int64_t index = Integers(call.inputs[0])[line];
    if (index < 0 && call.node.opset >= 11) index += split.length;
    if (index < 0 || index >= split.length) continue;
    copy_elements(values, 1, y, split.line_start(line) + index * split.inner);
  }
}

constexpr OpDef kGeneratorOps[] = {
    {"Constant", 1, infer_constant, run_constant, 0},
    {"ConstantOfShape", 9, infer_constant_of_shape, run_constant_of_shape, 1},
    {"OneHot", 9, infer_one_hot, run_one_hot, 3},
    {"Range", 11, infer_range, run_range, 3, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> generator_ops() { return kGeneratorOps; }

}  // namespace octet
