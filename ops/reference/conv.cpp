// Conv and ConvInteger. Sums are kept in double, which holds those of integers exactly.

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"
#include "ops/params/window.h"

namespace octet {
namespace {

// Output channels that share each row of input that is read.
constexpr int64_t kFilters = 16;

/// A zero point for the whole tensor or for each channel; 0 if there is none.
double zero_point_at(const Tensor* zero_points, int64_t channel) {
  return zero_points ? Reals(*zero_points)[zero_points->size() == 1 ? 0 : channel] : 0;
}

struct Convolution {
  const Tensor& x;
  const Tensor& weights;
  const Tensor* bias;
  const Tensor* x_zero_point;
  const Tensor* weight_zero_points;
  ConvGeometry geometry;
};

/// The outputs that are summed together: part of one row, in a few channels of one group.
struct Tile {
  int64_t image;
  int64_t first_filter;
  int64_t filters;
  Shape row;  ///< The position along every spatial axis but the last.
  int64_t first_column;
  int64_t columns;
};

using Sums = double[kFilters][kChunk];

/// Adds the products of one position of the kernel, which is number `tap_number`.
void add_tap(const Convolution& conv, const Tile& tile, const Shape& tap, int64_t tap_number,
             Sums& sums) {
  const Window& window = conv.geometry.window;
  const size_t last = tap.size() - 1;
  const auto coordinate = [&](size_t axis, int64_t output) {
    return output * window.strides[axis] + tap[axis] * window.dilations[axis] -
           window.pads_begin[axis];
  };
  int64_t row = 0;
  for (size_t axis = 0; axis < last; ++axis) {
    const int64_t at = coordinate(axis, tile.row[axis]);
    if (at < 0 || at >= window.input[axis]) return;
    row = row * window.input[axis] + at;
  }
  const int64_t stride = window.strides[last];
  const int64_t left = coordinate(last, tile.first_column);
  const auto columns_before = [&](int64_t at) {
    return std::min(tile.columns, ceil_divide(std::max<int64_t>(at - left, 0), stride));
  };
  const int64_t begin = columns_before(0);
  const int64_t count = columns_before(window.input[last]) - begin;
  if (count == 0) return;

  const int64_t channels = conv.weights.shape()[1];
  const int64_t group = tile.first_filter / (conv.geometry.output_channels / conv.geometry.groups);
  const int64_t plane = window.input.elements();
  const int64_t taps = window.kernel.elements();
  const int64_t first = (tile.image * conv.geometry.input_channels + group * channels) * plane +
                        row * window.input[last] + left + begin * stride;
  const double x_zero = zero_point_at(conv.x_zero_point, 0);
  double values[kChunk];
  double weights[kFilters];
  for (int64_t channel = 0; channel < channels; ++channel) {
    read_run(conv.x, first + channel * plane, stride, count, values);
    read_run(conv.weights, (tile.first_filter * channels + channel) * taps + tap_number,
             channels * taps, tile.filters, weights);
    for (int64_t f = 0; f < tile.filters; ++f) {
      const double weight =
          weights[f] - zero_point_at(conv.weight_zero_points, tile.first_filter + f);
      double* sum = sums[f] + begin;
      for (int64_t i = 0; i < count; ++i) sum[i] += weight * (values[i] - x_zero);
    }
  }
}

/// Writes the tile, whose first element is number `first` of `y`.
void compute_tile(const Convolution& conv, const Tile& tile, Tensor& y, int64_t first) {
  const Window& window = conv.geometry.window;
  Sums sums;
  for (int64_t f = 0; f < tile.filters; ++f) {
    std::fill_n(sums[f], tile.columns, conv.bias ? Reals(*conv.bias)[tile.first_filter + f] : 0);
  }
  Shape tap = filled_shape(window.kernel.size(), 0);
  const int64_t taps = conv.weights.size() > 0 ? window.kernel.elements() : 0;
  for (int64_t number = 0; number < taps; ++number, next_index(tap, window.kernel)) {
    add_tap(conv, tile, tap, number, sums);
  }
  const int64_t plane = window.output.elements();
  for (int64_t f = 0; f < tile.filters; ++f) {
    if (y.type() != DataType::Int32) {
      write_run(y, first + f * plane, tile.columns, sums[f]);
      continue;
    }
    // By way of int64, so that the sum wraps as a 32-bit accumulator does.
    int64_t integers[kChunk];
    std::copy_n(sums[f], tile.columns, integers);
    write_run(y, first + f * plane, tile.columns, integers);
  }
}

void convolve(const Convolution& conv, Tensor& y) {
  const Shape& output = conv.geometry.window.output;
  const Shape rows = sub_shape(output, 0, output.size() - 1);
  const int64_t width = output.back();
  const int64_t channels = conv.geometry.output_channels;
  const int64_t per_group = channels / conv.geometry.groups;
  Tile tile{0, 0, 0, filled_shape(rows.size(), 0), 0, 0};
  for (int64_t plane = 0; plane < conv.geometry.batch * channels; plane += tile.filters) {
    tile.image = plane / channels;
    tile.first_filter = plane % channels;
    tile.filters = std::min(kFilters, per_group - plane % per_group);
    int64_t first = plane * output.elements();
    do {
      for (tile.first_column = 0; tile.first_column < width; tile.first_column += kChunk) {
        tile.columns = std::min(kChunk, width - tile.first_column);
        compute_tile(conv, tile, y, first + tile.first_column);
      }
      first += width;
    } while (next_index(tile.row, rows));
  }
}

ConvGeometry geometry_of(const OpCall& call) {
  return conv_geometry(call.node, call.inputs[0].shape(), call.inputs[1].shape());
}

void infer_conv(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kFloats);
  const TensorInfo& weights = typed_input(context, 1, only(x.type));
  const ConvGeometry geometry = conv_geometry(context.node, x.shape, weights.shape);
  if (context.has_input(2)) shaped_input(context, 2, only(x.type), {geometry.output_channels});
  context.set_output(0, x.type, geometry.output_shape());
}

void run_conv(const OpCall& call) {
  convolve(
      {call.inputs[0], call.inputs[1], elements_of(call, 2), nullptr, nullptr, geometry_of(call)},
      call.outputs[0]);
}

void infer_conv_integer(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kBytes);
  const TensorInfo& weights = typed_input(context, 1, kBytes);
  const ConvGeometry geometry = conv_geometry(context.node, x.shape, weights.shape);
  if (context.has_input(2)) scalar_input(context, 2, only(x.type));
  if (context.has_input(3) && typed_input(context, 3, only(weights.type)).shape.elements() != 1) {
    shaped_input(context, 3, only(weights.type), {geometry.output_channels});
  }
  context.set_output(0, DataType::Int32, geometry.output_shape());
}

void run_conv_integer(const OpCall& call) {
  convolve({call.inputs[0], call.inputs[1], nullptr, elements_of(call, 2), elements_of(call, 3),
            geometry_of(call)},
           call.outputs[0]);
}

constexpr OpDef kConvOps[] = {
    {"Conv", 1, infer_conv, run_conv, 3, Trait::Layer},
    {"ConvInteger", 10, infer_conv_integer, run_conv_integer, 4, Trait::Heavy},
};

}  // namespace

std::span<const OpDef> conv_ops() { return kConvOps; }

}  // namespace octet
