// Operators that move blocks of elements of any type, with no index tensor.

#include "ops/params/movement.h"

#include <algorithm>
#include <cstring>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

Shape permuted(const Shape& values, const Shape& permutation) {
  Shape result;
  for (const int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

/// Reshapes `x` to `shape` and writes its transpose to `y`.
void transpose(const Tensor& x, const Shape& shape, const Shape& permutation, Tensor& y) {
  copy_view(x, 0, permuted(shape, permutation), permuted(dense_strides(shape), permutation), y);
}

void infer_transpose(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  context.set_output(0, x.type,
                     permuted(x.shape, transpose_permutation(context.node, x.shape.size())));
}

void run_transpose(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  transpose(x, x.shape(), transpose_permutation(call.node, x.shape().size()), call.outputs[0]);
}

int64_t block_size(const Node& node) { return positive_attribute(node, "blocksize"); }

/// Whether the position in a block varies more slowly than the channel.
bool blocks_are_outermost(const Node& node) { return choice(node, "mode", {"DCR", "CRD"}) == 0; }

void infer_depth_to_space(const InferContext& context) {
  require_rank(context, 0, 4, 4);
  blocks_are_outermost(context.node);
  const auto& [type, x, data] = context.inputs[0];
  const int64_t block = block_size(context.node);
  const int64_t area = checked_multiply(block, block);
  if (x[1] % area != 0) invalid("{} channels do not fill blocks of {}", x[1], area);
  context.set_output(
      0, type, {x[0], x[1] / area, checked_multiply(x[2], block), checked_multiply(x[3], block)});
}

void run_depth_to_space(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  Tensor& y = call.outputs[0];
  const Shape& in = x.shape();
  const int64_t block = block_size(call.node);
  if (blocks_are_outermost(call.node)) {
    transpose(x, {in[0], block, block, y.shape()[1], in[2], in[3]}, {0, 3, 4, 1, 5, 2}, y);
  } else {
    transpose(x, {in[0], y.shape()[1], block, block, in[2], in[3]}, {0, 1, 4, 2, 5, 3}, y);
  }
}

void infer_space_to_depth(const InferContext& context) {
  require_rank(context, 0, 4, 4);
  blocks_are_outermost(context.node);
  const auto& [type, x, data] = context.inputs[0];
  const int64_t block = block_size(context.node);
  if (x[2] % block != 0 || x[3] % block != 0) {
    invalid("the input {} does not divide into blocks of {}", to_string(x), block);
  }
  const int64_t channels = checked_multiply(x[1], checked_multiply(block, block));
  context.set_output(0, type, {x[0], channels, x[2] / block, x[3] / block});
}

void run_space_to_depth(const OpCall& call) {
  const Shape& in = call.inputs[0].shape();
  const int64_t block = block_size(call.node);
  transpose(call.inputs[0], {in[0], in[1], in[2] / block, block, in[3] / block, block},
            blocks_are_outermost(call.node) ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4},
            call.outputs[0]);
}

void infer_concat(const InferContext& context) {
  const TensorInfo& first = context.input(0);
  const size_t axis = axis_attribute(context.node, first.shape.size(), std::nullopt);
  Shape shape = first.shape;
  for (size_t i = 1; i < context.inputs.size(); ++i) {
    const Shape& part = typed_input(context, i, only(first.type)).shape;
    Shape expected = first.shape;
    if (axis < part.size()) expected[axis] = part[axis];
    if (part != expected) {
      invalid("cannot join {} and {} along axis {}", to_string(first.shape), to_string(part), axis);
    }
    shape[axis] = checked_add(shape[axis], part[axis]);
  }
  context.set_output(0, first.type, shape);
}

void run_concat(const OpCall& call) {
  Tensor& y = call.outputs[0];
  const AxisSplit whole(y.shape(), axis_attribute(call.node, y.shape().size(), std::nullopt));
  int64_t column = 0;
  for (const Tensor& part : call.inputs) {
    const int64_t width = count_of(part) / whole.outer;
    copy_block({whole.outer, width}, element_size(y.type()), address_of(part), {width, 1},
               address_of(y, column), {whole.length * whole.inner, 1});
    column += width;
  }
}

/// The length of output `i` along the axis.
int64_t split_size(const Node& node, const Tensor* sizes, int64_t length, size_t i) {
  if (sizes) return Integers(*sizes)[static_cast<int64_t>(i)];
  if (const auto listed = node.attributes.integers("split"); !listed.empty()) return listed[i];
  const int64_t even = ceil_divide(length, std::ssize(node.outputs));
  return std::clamp<int64_t>(length - even * static_cast<int64_t>(i), 0, even);
}

void infer_split(const InferContext& context) {
  const Node& node = context.node;
  const TensorInfo& x = context.input(0);
  const size_t axis = axis_attribute(node, x.shape.size(), 0);
  const int64_t parts = std::ssize(node.outputs);
  const int64_t listed = std::ssize(node.attributes.integers("split"));
  if (parts == 0 || node.attributes.integer("num_outputs", parts) != parts ||
      (listed != 0 && listed != parts)) {
    invalid("its attributes do not describe its {} output(s)", parts);
  }
  if (context.has_input(1)) {
    if (!shaped_input(context, 1, kIndices, {parts}).data) return;
  } else if (listed == 0 && node.opset < 18 && x.shape[axis] % parts != 0) {
    invalid("cannot split a length of {} into {} equal parts", x.shape[axis], parts);
  }
  Shape shape = x.shape;
  int64_t total = 0;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    shape[axis] = split_size(node, elements_of(context, 1), x.shape[axis], i);
    if (shape[axis] < 0) invalid("part {} has the length {}", i, shape[axis]);
    total = checked_add(total, shape[axis]);
    context.set_output(i, x.type, shape);
  }
  if (total != x.shape[axis]) invalid("the parts add up to {}, not {}", total, x.shape[axis]);
}

void run_split(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const AxisSplit whole(x.shape(), axis_attribute(call.node, x.shape().size(), 0));
  int64_t column = 0;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int64_t width =
        split_size(call.node, elements_of(call, 1), whole.length, i) * whole.inner;
    if (call.has_output(i)) {
      copy_view(x, column, {whole.outer, width}, {whole.length * whole.inner, 1}, call.outputs[i]);
    }
    column += width;
  }
}

template <typename Call>
SliceRanges ranges_of(const Call& call, const Shape& input) {
  return slice_ranges(call.node, input, elements_of(call, 1), elements_of(call, 2),
                      elements_of(call, 3), elements_of(call, 4));
}

void infer_slice(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!elements_known(context, {1, 2, 3, 4})) return;
  context.set_output(0, x.type, ranges_of(context, x.shape).output);
}

void run_slice(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const SliceRanges ranges = ranges_of(call, x.shape());
  Shape strides = dense_strides(x.shape());
  int64_t offset = 0;
  for (size_t i = 0; i < strides.size(); ++i) {
    offset += ranges.starts[i] * strides[i];
    strides[i] *= ranges.steps[i];
  }
  copy_view(x, offset, ranges.output, strides, call.outputs[0]);
}

void infer_expand(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!typed_input(context, 1, kIndices).data) return;
  context.set_output(0, x.type, broadcast_shapes(x.shape, integer_list(*context.inputs[1].data)));
}

void run_expand(const OpCall& call) {
  Tensor& y = call.outputs[0];
  copy_view(call.inputs[0], 0, y.shape(), broadcast_strides(call.inputs[0].shape(), y.shape()), y);
}

void infer_tile(const InferContext& context) {
  Shape shape = context.input(0).shape;
  if (!shaped_input(context, 1, kIndices, {std::ssize(shape)}).data) return;
  const Shape repeats = integer_list(*context.inputs[1].data);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (repeats[i] < 0) invalid("axis {} is repeated {} times", i, repeats[i]);
    shape[i] = checked_multiply(shape[i], repeats[i]);
  }
  context.set_output(0, context.inputs[0].type, shape);
}

// Copies the input to the output's first corner, then repeats that along one axis after another.
void run_tile(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  Tensor& y = call.outputs[0];
  const size_t size = element_size(y.type());
  const Shape strides = dense_strides(y.shape());
  Shape filled = x.shape();
  copy_block(filled, size, address_of(x), dense_strides(filled), address_of(y), strides);
  for (size_t axis = filled.size(); axis-- > 0;) {
    const int64_t run = filled[axis] * strides[axis];
    const Shape copies = {y.shape()[axis] / filled[axis] - 1, run};
    const Shape outer = sub_shape(strides, 0, axis);
    copy_block(joined(sub_shape(filled, 0, axis), copies), size, address_of(y),
               joined(outer, {0, 1}), address_of(y, run), joined(outer, {run, 1}));
  }
}

void infer_trilu(const InferContext& context) {
  require_rank(context, 0, 2);
  if (context.has_input(1)) scalar_input(context, 1, kIndices);
  context.set_output(0, context.inputs[0].type, context.inputs[0].shape);
}

void run_trilu(const OpCall& call) {
  Tensor& y = call.outputs[0];
  const int64_t columns = y.shape().back();
  const int64_t rows = y.shape()[y.shape().size() - 2];
  const int64_t shift =
      call.has_input(1) ? std::clamp(Integers(call.inputs[1])[0], -rows, columns) : 0;
  const bool upper = call.node.attributes.integer("upper", 1) != 0;
  std::memset(y.data(), 0, y.size_bytes());
  for (int64_t row = 0; row < count_of(y) / columns; ++row) {
    const int64_t diagonal = row % rows + shift;
    const int64_t begin = upper ? std::clamp<int64_t>(diagonal, 0, columns) : 0;
    const int64_t end = upper ? columns : std::clamp<int64_t>(diagonal + 1, 0, columns);
    copy_elements(call.inputs[0], row * columns + begin, y, row * columns + begin, end - begin);
  }
}

constexpr OpDef kMovementOps[] = {
    {"Concat", 4, infer_concat, run_concat, kVariadic, Trait::Rearranges},
    {"DepthToSpace", 1, infer_depth_to_space, run_depth_to_space, 1, Trait::Rearranges},
    {"Expand", 8, infer_expand, run_expand, 2, Trait::MovesData},
    {"Slice", 1, infer_slice, run_slice, 5, Trait::MovesData},
    {"SpaceToDepth", 1, infer_space_to_depth, run_space_to_depth, 1, Trait::Rearranges},
    {"Split", 2, infer_split, run_split, 2, Trait::MovesData},
    {"Tile", 6, infer_tile, run_tile, 2, Trait::MovesData},
    {"Transpose", 1, infer_transpose, run_transpose, 1, Trait::Rearranges},
    {"Trilu", 14, infer_trilu, run_trilu, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> movement_ops() { return kMovementOps; }

}  // namespace octet
