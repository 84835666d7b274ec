// Operators that sample an image between its pixels: GridSample, its AffineGrid, and DeformConv.

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"
#include "ops/params/sampling.h"
#include "ops/params/window.h"

namespace octet {
namespace {

constexpr size_t kMaxSpatialAxes = 3;

double sample(const Neighbours& neighbours, const Reals& image, int64_t first) {
  double sum = 0;
  for (const Neighbours::Tap& tap : neighbours.taps())
    sum += tap.weight * image[first + tap.offset];
  return sum;
}

void infer_grid_sample(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kNumbers);
  require_rank(c, 0, 3, sampling_of(c.node).mode == ResizeMode::Cubic ? 4 : 2 + kMaxSpatialAxes);
  const size_t rank = x.shape.size();
  require_rank(c, 1, rank, rank);
  const Shape points = sub_shape(c.input(1).shape, 1, rank - 1);
  shaped_input(c, 1, kFloats, joined(joined({x.shape[0]}, points), {std::ssize(points)}));
  c.set_output(0, x.type, joined(sub_shape(x.shape, 0, 2), points));
}

void run_grid_sample(const OpCall& call) {
  const Sampling sampling = sampling_of(call.node);
  const Shape& in = call.inputs[0].shape();
  const Reals x(call.inputs[0]);
  const Reals grid(call.inputs[1]);
  const int64_t axes = std::ssize(in) - 2;
  const int64_t plane = sub_shape(in, 2).elements();
  const int64_t points = sub_shape(call.outputs[0].shape(), 2).elements();
  for (int64_t point = 0; point < in[0] * points; ++point) {
    Neighbours neighbours(sampling);
    for (int64_t axis = 0; axis < axes; ++axis) {
      // The grid lists the innermost axis first.
      neighbours.add_grid_axis(static_cast<float>(grid[point * axes + axes - 1 - axis]),
                               in[2 + axis]);
    }
    for (int64_t channel = 0; channel < in[1]; ++channel) {
      const int64_t map = point / points * in[1] + channel;
      store(call.outputs[0], map * points + point % points, sample(neighbours, x, map * plane));
    }
  }
}

void infer_affine_grid(const InferContext& c) {
  const TensorInfo& theta = typed_input(c, 0, kFloats);
  const Tensor* elements = typed_input(c, 1, kIndices).data;
  if (!elements) return;
  const Shape size = integer_list(*elements);
  const int64_t axes = std::ssize(size) - 2;
  if (axes != 2 && axes != 3) invalid("size has {} entries, but must have 4 or 5", size.size());
  shaped_input(c, 0, kFloats, {size[0], axes, axes + 1});
  c.set_output(0, theta.type, joined(joined({size[0]}, sub_shape(size, 2)), {axes}));
}

void run_affine_grid(const OpCall& call) {
  const Shape& shape = call.outputs[0].shape();
  const int64_t axes = shape.back();
  const bool align_corners = call.node.attributes.integer("align_corners", 0) != 0;
  const Reals theta(call.inputs[0]);
  Shape at = filled_shape(shape.size(), 0);
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i, next_index(at, shape)) {
    const int64_t row = (at[0] * axes + at.back()) * (axes + 1);
    double sum = theta[row + axes];
    for (int64_t j = 0; j < axes; ++j) {
      const auto extent = static_cast<double>(shape[axes - j]);
      const double centred = 2 * static_cast<double>(at[axes - j]) + 1 - extent;
      if (extent > 1) sum += theta[row + j] * centred / (align_corners ? extent - 1 : extent);
    }
    store(call.outputs[0], i, sum);
  }
}

void infer_deform_conv(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, 3, 2 + kMaxSpatialAxes);
  const ConvGeometry g = conv_geometry(c.node, x.shape, typed_input(c, 1, only(x.type)).shape);
  const int64_t groups = positive_attribute(c.node, "offset_group", 1);
  if (g.input_channels % groups != 0) {
    invalid("{} channels cannot be split into {} offset groups", g.input_channels, groups);
  }
  const int64_t taps = checked_multiply(groups, g.window.kernel.elements());
  const Shape& output = g.window.output;
  shaped_input(c, 2, only(x.type),
               joined({g.batch, checked_multiply(taps, std::ssize(output))}, output));
  if (c.has_input(3)) shaped_input(c, 3, only(x.type), {g.output_channels});
  if (c.has_input(4)) shaped_input(c, 4, only(x.type), joined({g.batch, taps}, output));
  c.set_output(0, x.type, g.output_shape());
}

// Fills `patch`, as [input channels, taps], with what the output at `position` of an image sees.
void gather_deformed(const OpCall& call, const ConvGeometry& g, int64_t image, int64_t point,
                     const Shape& position, std::span<double> patch) {
  const Window& window = g.window;
  const int64_t groups = call.node.attributes.integer("offset_group", 1);
  const int64_t channels = g.input_channels / groups;
  const int64_t taps = window.kernel.elements();
  const int64_t points = window.output.elements();
  const int64_t plane = window.input.elements();
  const int64_t axes = std::ssize(position);
  Shape tap = filled_shape(axes, 0);
  for (int64_t t = 0; t < groups * taps; ++t, next_index(tap, window.kernel)) {
    const int64_t map = image * groups * taps + t;
    Neighbours neighbours({});
    for (int64_t i = 0; i < axes; ++i) {
      const int64_t regular =
          position[i] * window.strides[i] + tap[i] * window.dilations[i] - window.pads_begin[i];
      const double offset = Reals(call.inputs[2])[(map * axes + i) * points + point];
      neighbours.add_axis(static_cast<double>(regular) + offset, window.input[i]);
    }
    const double mask = call.has_input(4) ? Reals(call.inputs[4])[map * points + point] : 1;
    for (int64_t c = t / taps * channels; c < (t / taps + 1) * channels; ++c) {
      patch[c * taps + t % taps] =
          mask * sample(neighbours, Reals(call.inputs[0]), (image * g.input_channels + c) * plane);
    }
  }
}

void run_deform_conv(const OpCall& call) {
  const ConvGeometry g = conv_geometry(call.node, call.inputs[0].shape(), call.inputs[1].shape());
  const Reals weights(call.inputs[1]);
  Tensor scratch(DataType::Float64, {g.input_channels, g.window.kernel.elements()});
  const std::span<double> patch = scratch.values<double>();
  const int64_t depth = count_of(scratch) / g.groups;
  const int64_t points = g.window.output.elements();
  Shape position = filled_shape(g.window.output.size(), 0);
  for (int64_t i = 0; i < g.batch * points; ++i, next_index(position, g.window.output)) {
    gather_deformed(call, g, i / points, i % points, position, patch);
    for (int64_t c = 0; c < g.output_channels; ++c) {
      const int64_t first = c / (g.output_channels / g.groups) * depth;
      double sum = call.has_input(3) ? Reals(call.inputs[3])[c] : 0;
      for (int64_t k = 0; k < depth; ++k) sum += patch[first + k] * weights[c * depth + k];
      store(call.outputs[0], (i / points * g.output_channels + c) * points + i % points, sum);
    }
  }
}

constexpr OpDef kOps[] = {
    {"AffineGrid", 20, infer_affine_grid, run_affine_grid, 2, Trait::KeepsType},
    {"DeformConv", 19, infer_deform_conv, run_deform_conv, 5, Trait::KeepsType},
    {"GridSample", 16, infer_grid_sample, run_grid_sample, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> warp_ops() { return kOps; }

}  // namespace octet
