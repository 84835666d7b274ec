// Operators that place their input on a canvas of zeros: MaxUnpool, Col2Im and CenterCropPad.

#include <algorithm>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

// The shape that MaxPool would have pooled into `input`.
Shape unpooled_shape(const Node& node, const Shape& input) {
  const size_t axes = input.size() - 2;
  if (!node.attributes.has("kernel_shape")) invalid("kernel_shape is missing");
  const Shape kernel = bounded_list(node, "kernel_shape", axes, 1);
  const Shape strides = bounded_list(node, "strides", axes, 1);
  const Shape pads = bounded_list(node, "pads", 2 * axes, 0);
  Shape shape = input;
  for (size_t i = 0; i < axes; ++i) {
    shape[2 + i] = checked_add(checked_multiply(input[2 + i] - 1, strides[i]),
                               kernel[i] - pads[i] - pads[axes + i]);
  }
  return shape;
}

void infer_max_unpool(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, 3);
  shaped_input(c, 1, kIndices, x.shape);
  const Shape natural = unpooled_shape(c.node, x.shape);
  natural.elements();  // Throws on a negative or overflowing shape.
  if (c.has_input(2)) shaped_input(c, 2, kIndices, {std::ssize(x.shape)});
  if (!elements_known(c, {2})) return;
  c.set_output(0, x.type, c.has_input(2) ? integer_list(*c.input(2).data) : natural);
}

// Whether every index lies in its own pooling window if they count within `frame`.
bool indices_fit(const OpCall& call, const Shape& frame) {
  const Shape& pooled = call.inputs[0].shape();
  const size_t axes = pooled.size() - 2;
  const Shape kernel = bounded_list(call.node, "kernel_shape", axes, 1);
  const Shape strides = bounded_list(call.node, "strides", axes, 1);
  const Shape pads = bounded_list(call.node, "pads", 2 * axes, 0);
  if (frame.elements() == 0) return false;
  Shape at = filled_shape(pooled.size(), 0);
  for (int64_t i = 0; i < count_of(call.inputs[1]); ++i, next_index(at, pooled)) {
    int64_t rest = Integers(call.inputs[1])[i];
    for (size_t axis = axes; axis-- > 0; rest /= frame[2 + axis]) {
      const int64_t tap = rest % frame[2 + axis] + pads[axis] - at[2 + axis] * strides[axis];
      if (tap < 0 || tap >= kernel[axis]) return false;
    }
  }
  return true;
}

// MaxPool's indices count within the shape that was pooled, which is `output_shape`. ONNX's own
// reference counts within the natural shape and pads it; that reading is taken where only it fits.
void run_max_unpool(const OpCall& call) {
  Tensor& output = call.outputs[0];
  Shape frame = unpooled_shape(call.node, call.inputs[0].shape());
  if (indices_fit(call, output.shape()) || !indices_fit(call, frame)) frame = output.shape();
  const Shape strides = dense_strides(output.shape());
  fill_elements(output, 0);
  for (int64_t i = 0; i < count_of(call.inputs[0]); ++i) {
    const int64_t index = Integers(call.inputs[1])[i];
    bool inside = index >= 0 && index < frame.elements();
    int64_t offset = 0;
    int64_t rest = index;
    for (size_t axis = frame.size(); inside && axis-- > 0; rest /= frame[axis]) {
      inside = rest % frame[axis] < output.shape()[axis];
      if (inside) offset += rest % frame[axis] * strides[axis];
    }
    if (!inside) fail(ErrorCode::InvalidArgument, "index {} is outside the output", index);
    store(output, offset, Reals(call.inputs[0])[i]);
  }
}

struct Columns {
  Columns(const Node& node, const Tensor& image_input, const Tensor& block_input)
      : image(integer_list(image_input)),
        block(integer_list(block_input)),
        strides(bounded_list(node, "strides", image.size(), 1)),
        dilations(bounded_list(node, "dilations", image.size(), 1)),
        pads(bounded_list(node, "pads", 2 * image.size(), 0)) {
    if (block.size() != image.size() || block.elements() == 0 || image.elements() == 0) {
      invalid("blocks of {} do not fit an image of {}", to_string(block), to_string(image));
    }
    for (size_t i = 0; i < image.size(); ++i) {
      const int64_t room = checked_add(image[i], pads[i] + pads[image.size() + i] - 1) -
                           checked_multiply(block[i] - 1, dilations[i]);
      positions.push_back(room < 0 ? 0 : room / strides[i] + 1);
    }
  }

  Shape image;
  Shape block;
  Shape strides;
  Shape dilations;
  Shape pads;
  Shape positions;
};

void infer_col2im(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kNumbers);
  require_rank(c, 0, 3, 3);
  const Tensor* image = typed_input(c, 1, kIndices).data;
  const Tensor* block = typed_input(c, 2, kIndices).data;
  if (!image || !block) return;
  const Columns columns(c.node, *image, *block);
  const int64_t channels = x.shape[1] / columns.block.elements();
  shaped_input(c, 0, kNumbers,
               {x.shape[0], channels * columns.block.elements(), columns.positions.elements()});
  c.set_output(0, x.type, joined({x.shape[0], channels}, columns.image));
}

void run_col2im(const OpCall& call) {
  const Columns columns(call.node, call.inputs[1], call.inputs[2]);
  Tensor& output = call.outputs[0];
  const int64_t each_map = columns.block.elements() * columns.positions.elements();
  const size_t axes = columns.image.size();
  Shape tap = filled_shape(axes, 0);
  Shape position = tap;
  fill_elements(output, 0);
  for (int64_t i = 0; i < count_of(call.inputs[0]); ++i) {
    int64_t offset = i / each_map;
    for (size_t axis = 0; offset >= 0 && axis < axes; ++axis) {
      const int64_t pixel = position[axis] * columns.strides[axis] +
                            tap[axis] * columns.dilations[axis] - columns.pads[axis];
      const bool inside = pixel >= 0 && pixel < columns.image[axis];
      offset = inside ? offset * columns.image[axis] + pixel : -1;
    }
    if (offset >= 0) store(output, offset, Reals(output)[offset] + Reals(call.inputs[0])[i]);
    if (!next_index(position, columns.positions)) next_index(tap, columns.block);
  }
}

void infer_center_crop_pad(const InferContext& c) {
  Shape shape = c.input(0).shape;
  const Shape axes = listed_axes(c.node, shape.size());
  const Tensor* sizes = shaped_input(c, 1, kIndices, {std::ssize(axes)}).data;
  if (!sizes) return;
  for (int64_t i = 0; i < std::ssize(axes); ++i) shape[axes[i]] = Integers(*sizes)[i];
  c.set_output(0, c.input(0).type, shape);
}

void run_center_crop_pad(const OpCall& call) {
  const Tensor& input = call.inputs[0];
  Tensor& output = call.outputs[0];
  fill_elements(output, 0);
  if (input.size() == 0) return;
  const Shape from_strides = dense_strides(input.shape());
  const Shape to_strides = dense_strides(output.shape());
  Shape common;
  int64_t from = 0;
  int64_t to = 0;
  for (size_t i = 0; i < input.shape().size(); ++i) {
    common.push_back(std::min(input.shape()[i], output.shape()[i]));
    from += (input.shape()[i] - common[i]) / 2 * from_strides[i];
    to += (output.shape()[i] - common[i]) / 2 * to_strides[i];
  }
  copy_block(common, element_size(input.type()), address_of(input, from), from_strides,
             address_of(output, to), to_strides);
}

constexpr OpDef kOps[] = {
    {"CenterCropPad", 18, infer_center_crop_pad, run_center_crop_pad, 2, Trait::KeepsType},
    {"Col2Im", 18, infer_col2im, run_col2im, 3, Trait::KeepsType},
    {"MaxUnpool", 9, infer_max_unpool, run_max_unpool, 3, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> canvas_ops() { return kOps; }

}  // namespace octet
