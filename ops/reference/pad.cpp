#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "ops/params/movement.h"

namespace octet {
namespace {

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

std::span<const OpDef> pad_ops() { return kPadOps; }

}  // namespace octet
