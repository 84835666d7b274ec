#include "ops/params/resize.h"

#include <cmath>
#include <utility>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void infer_resize(const InferContext& c) {
  for (size_t i = 1; i < c.inputs.size(); ++i) {
    const bool needed =
        resize_reads(c.node, i) && c.has_input(i) && c.inputs[i].shape.elements() > 0;
    if (needed && !c.inputs[i].data) return;
  }
  const TensorInfo& x = c.input(0);
  c.set_output(
      0, x.type,
      resized_shape(c.node, x.shape, elements_of(c, 1), elements_of(c, 2), elements_of(c, 3)));
}

// Nearest moves elements of any type; the filters take float64.
Tensor resize_axis(const Tensor& input, const ResizeGeometry& geometry, size_t index) {
  const ResizeAxis& axis = geometry.axes[index];
  Shape shape = input.shape();
  const int64_t from = std::exchange(shape[index], geometry.output[index]);
  Tensor output(input.type(), shape);
  const int64_t inner = sub_shape(shape, index + 1).elements();
  const int64_t rows = sub_shape(shape, 0, index + 1).elements();
  const ElementCopier copy(input, output);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t i = row % shape[index];
    const int64_t first = row / shape[index] * from;
    if (geometry.mode == ResizeMode::Nearest) {
      copy((first + axis.indices[i]) * inner, row * inner, inner);
      continue;
    }
    double* to = static_cast<double*>(output.data()) + row * inner;
    for (int64_t t = i * axis.taps; t < (i + 1) * axis.taps; ++t) {
      if (axis.weights[t] == 0) continue;
      const double* source =
          static_cast<const double*>(input.data()) + (first + axis.indices[t]) * inner;
      for (int64_t j = 0; j < inner; ++j) to[j] += axis.weights[t] * source[j];
    }
  }
  return output;
}

void extrapolate(const ResizeGeometry& geometry, Tensor& output) {
  for (size_t axis = 0; axis < geometry.axes.size(); ++axis) {
    const AxisSplit split(geometry.output, axis);
    for (const int64_t i : geometry.axes[axis].outside) {
      for (int64_t line = 0; line < split.lines(); ++line) {
        store<double>(output, split.line_start(line) + i * split.inner,
                      geometry.extrapolation_value);
      }
    }
  }
}

void run_resize(const OpCall& call) {
  Tensor& output = call.outputs[0];
  if (output.size() == 0) return;
  const ResizeGeometry geometry =
      resize_geometry(call.node, call.inputs[0].shape(), elements_of(call, 1), elements_of(call, 2),
                      elements_of(call, 3));
  const bool moves = geometry.mode == ResizeMode::Nearest;
  Tensor current = call.inputs[0];
  if (!moves) {
    current = Tensor(DataType::Float64, geometry.input);
    convert_elements(call.inputs[0], current);
  }
  // Shrinking comes first, so that nothing in between is larger than both ends.
  for (const bool shrinking : {true, false}) {
    for (size_t i = geometry.axes.size(); i-- > 0;) {
      if (!geometry.axes[i].identity && shrinking == (geometry.output[i] < geometry.input[i])) {
        current = resize_axis(current, geometry, i);
      }
    }
  }
  if (!moves && !contains(kFloats, output.type())) {
    for (double& value : current.values<double>()) value = std::nearbyint(value);
  }
  convert_elements(current, output);
  if (geometry.extrapolates) extrapolate(geometry, output);
}

constexpr OpDef kOps[] = {
    {"Resize", 10, infer_resize, run_resize, 4, Trait::KeepsType},
    {"Upsample", 7, infer_resize, run_resize, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> resize_ops() { return kOps; }

}  // namespace octet
