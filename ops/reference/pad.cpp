#include <algorithm>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "ops/params/movement.h"

namespace octet {
namespace {

PadMode mode_of(const Node& node) {
  return static_cast<PadMode>(choice(node, "mode", {"constant", "reflect", "edge", "wrap"}));
}

/// The length of the input that is left after cropping; not positive if there is none.
int64_t kept_length(const Padding& padding, const Shape& input, size_t axis) {
  return checked_add(input[axis] + std::min<int64_t>(padding.begin[axis], 0),
                     std::min<int64_t>(padding.end[axis], 0));
}

/// Which of `length` elements is repeated at `position`, which lies outside them.
int64_t source_of(PadMode mode, int64_t position, int64_t length) {
  if (mode == PadMode::Edge || length == 1) return std::clamp<int64_t>(position, 0, length - 1);
  const int64_t period = mode == PadMode::Wrap ? length : 2 * (length - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < length ? phase : period - phase;
}

void infer_pad(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (context.has_input(2)) scalar_input(context, 2, only(x.type));
  if (!elements_known(context, {1, 3})) return;
  const Padding padding =
      padding_of(context.node, x.shape, elements_of(context, 1), elements_of(context, 3));
  context.set_output(0, x.type, padding.output);
}

void run_pad(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  Tensor& y = call.outputs[0];
  const Padding padding =
      padding_of(call.node, x.shape(), elements_of(call, 1), elements_of(call, 3));
  if (padding.mode == PadMode::Constant && call.has_input(2)) {
    copy_view(call.inputs[2], 0, {count_of(y)}, {0}, y);
  } else if (padding.mode == PadMode::Constant) {
    fill_elements(y, call.node.attributes.real("value", 0.0F));
  }

  const size_t size = element_size(y.type());
  const Shape x_strides = dense_strides(x.shape());
  const Shape strides = dense_strides(y.shape());
  Shape filled = x.shape();
  int64_t x_corner = 0;
  int64_t corner = 0;
  for (size_t axis = 0; axis < filled.size(); ++axis) {
    filled[axis] = kept_length(padding, x.shape(), axis);
    if (filled[axis] <= 0) return;
    x_corner -= std::min<int64_t>(padding.begin[axis], 0) * x_strides[axis];
    corner += std::max<int64_t>(padding.begin[axis], 0) * strides[axis];
  }
  copy_block(filled, size, address_of(x, x_corner), x_strides, address_of(y, corner), strides);
  if (padding.mode == PadMode::Constant) return;

  // The filled block grows to the borders along one axis after another, a slab at a time.
  for (size_t axis = filled.size(); axis-- > 0;) {
    const int64_t before = std::max<int64_t>(padding.begin[axis], 0);
    const int64_t length = filled[axis];
    filled[axis] = 1;
    for (int64_t position = -before; position < y.shape()[axis] - before; ++position) {
      if (position >= 0 && position < length) continue;
      const int64_t source = source_of(padding.mode, position, length);
      copy_block(filled, size, address_of(y, corner + source * strides[axis]), strides,
                 address_of(y, corner + position * strides[axis]), strides);
    }
    filled[axis] = y.shape()[axis];
    corner -= before * strides[axis];
  }
}

constexpr OpDef kPadOps[] = {{"Pad", 2, infer_pad, run_pad, 4, Trait::KeepsType}};

}  // namespace

Padding padding_of(const Node& node, const Shape& input, const Tensor* pads, const Tensor* axes) {
  if (pads && pads->type() != DataType::Int64) invalid("the pads must be int64");
  const std::span<const int64_t> amounts =
      pads ? pads->values<int64_t>() : node.attributes.integers("pads");
  const size_t rank = input.size();
  Shape padded = axes ? integer_list(*axes) : Shape();
  for (size_t axis = 0; !axes && axis < rank; ++axis) padded.push_back(static_cast<int64_t>(axis));
  axis_mask(padded, rank);
  if (amounts.size() != 2 * padded.size()) {
    invalid("{} axes need {} pads, but there are {}", padded.size(), 2 * padded.size(),
            amounts.size());
  }
  Padding padding{mode_of(node), filled_shape(rank, 0), filled_shape(rank, 0), input};
  for (size_t i = 0; i < padded.size(); ++i) {
    const size_t axis = checked_axis(padded[i], rank);
    padding.begin[axis] = amounts[i];
    padding.end[axis] = amounts[padded.size() + i];
    const int64_t length = checked_add(checked_add(input[axis], amounts[i]), padding.end[axis]);
    const bool has_source = kept_length(padding, input, axis) > 0;
    if (length < 0 || (length > 0 && !has_source && padding.mode != PadMode::Constant)) {
      invalid("axis {} of {} is too short for the pads {} and {}", axis, to_string(input),
              padding.begin[axis], padding.end[axis]);
    }
    padding.output[axis] = length;
  }
  return padding;
}

std::span<const OpDef> pad_ops() { return kPadOps; }

}  // namespace octet
