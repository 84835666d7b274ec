// MaxPool, AveragePool and LpPool.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "ops/params/window.h"

namespace octet {
namespace {

/// The taps of one window that fall on the input.
struct Patch {
  Shape counts;
  int64_t first = 0;        ///< The offset of the first in its plane.
  int64_t padded_taps = 1;  ///< How many fall on the input or its declared padding.
};

Patch patch_at(const Window& window, const Shape& position) {
  Patch patch;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    const int64_t start = position[axis] * window.strides[axis] - window.pads_begin[axis];
    const int64_t dilation = window.dilations[axis];
    const auto taps_before = [&](int64_t limit) {
      return std::min(window.kernel[axis],
                      ceil_divide(std::max<int64_t>(limit - start, 0), dilation));
    };
    const int64_t size = window.input[axis];
    const int64_t count = taps_before(size) - taps_before(0);
    patch.counts.push_back(count);
    patch.first = patch.first * size + (count > 0 ? start + taps_before(0) * dilation : 0);
    patch.padded_taps *= taps_before(size + window.pads_end[axis]);
  }
  return patch;
}

/// Calls `pool(index in the output, patch, for_each_tap)` for every window of every plane, where
/// `for_each_tap(visit)` calls `visit(index in the input)`.
template <typename Pool>
void for_each_window(const OpCall& call, Pool pool) {
  const Shape& shape = call.inputs[0].shape();
  const Window window = pool_window(call.node, shape);
  const int64_t input_plane = window.input.elements();
  const int64_t output_plane = window.output.elements();
  Shape steps = dense_strides(window.input);
  for (size_t axis = 0; axis < steps.size(); ++axis) {
    steps[axis] *= std::min(window.dilations[axis], window.input[axis]);
  }
  Shape position = filled_shape(steps.size(), 0);
  for (int64_t i = 0; i < output_plane; ++i, next_index(position, window.output)) {
    const Patch patch = patch_at(window, position);
    Runs run(patch.counts, {steps});
    for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
      pool(plane * output_plane + i, patch, [&](auto visit) {
        for (run.restart(); run; run.next()) {
          const int64_t first = plane * input_plane + patch.first + run.offset(0);
          for (int64_t tap = 0; tap < run.length(); ++tap) visit(first + tap * run.step(0));
        }
      });
    }
  }
}

Shape describe_pool(const InferContext& context, Types allowed) {
  const TensorInfo& x = typed_input(context, 0, allowed);
  const Shape shape = joined(sub_shape(x.shape, 0, 2), pool_window(context.node, x.shape).output);
  context.set_output(0, x.type, shape);
  return shape;
}

void infer_max_pool(const InferContext& context) {
  const Types words = only(DataType::Int16) | only(DataType::UInt16);
  context.set_output(1, DataType::Int64, describe_pool(context, kFloats | kBytes | words));
}

/// The index of an element if the spatial axes of `shape` were stored in reverse order.
int64_t column_major(int64_t index, const Shape& shape) {
  int64_t within = 0;
  for (size_t axis = shape.size(); axis-- > 2; index /= shape[axis]) {
    within = within * shape[axis] + index % shape[axis];
  }
  return index * sub_shape(shape, 2).elements() + within;
}

void run_max_pool(const OpCall& call) {
  const Reals x(call.inputs[0]);
  const bool reorders = call.node.attributes.integer("storage_order", 0) != 0;
  for_each_window(call, [&](int64_t output, const Patch&, auto for_each_tap) {
    double largest = -std::numeric_limits<double>::infinity();
    int64_t found = -1;
    for_each_tap([&](int64_t i) {
      const double value = x[i];
      if (found >= 0 && !(value > largest) && !std::isnan(value)) return;
      largest = value;
      found = i;
    });
    if (call.has_output(0)) store(call.outputs[0], output, largest);
    if (!call.has_output(1)) return;
    store(call.outputs[1], output,
          reorders && found >= 0 ? column_major(found, call.inputs[0].shape()) : found);
  });
}

void infer_average_pool(const InferContext& context) { describe_pool(context, kFloats); }

void run_average_pool(const OpCall& call) {
  const Reals x(call.inputs[0]);
  const bool counts_padding = call.node.attributes.integer("count_include_pad", 0) != 0;
  for_each_window(call, [&](int64_t output, const Patch& patch, auto for_each_tap) {
    double sum = 0;
    for_each_tap([&](int64_t i) { sum += x[i]; });
    const int64_t count = counts_padding ? patch.padded_taps : patch.counts.elements();
    store(call.outputs[0], output, sum / static_cast<double>(std::max<int64_t>(count, 1)));
  });
}

void infer_lp_pool(const InferContext& context) {
  positive_attribute(context.node, "p", 2);
  describe_pool(context, kFloats);
}

void run_lp_pool(const OpCall& call) {
  const Reals x(call.inputs[0]);
  const auto p = static_cast<double>(call.node.attributes.integer("p", 2));
  for_each_window(call, [&](int64_t output, const Patch&, auto for_each_tap) {
    double sum = 0;
    for_each_tap([&](int64_t i) { sum += std::pow(std::fabs(x[i]), p); });
    store(call.outputs[0], output, std::pow(sum, 1 / p));
  });
}

constexpr OpDef kPoolOps[] = {
    {"AveragePool", 1, infer_average_pool, run_average_pool, 1, Trait::KeepsType},
    {"LpPool", 2, infer_lp_pool, run_lp_pool, 1, Trait::KeepsType},
    {"MaxPool", 1, infer_max_pool, run_max_pool, 1, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> pool_ops() { return kPoolOps; }

}  // namespace octet
