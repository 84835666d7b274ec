#include "ops/params/conv_transpose.h"

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void infer_conv_transpose(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  const ConvGeometry geometry =
      conv_transpose_geometry(c.node, x.shape, typed_input(c, 1, only(x.type)).shape);
  if (c.has_input(2)) shaped_input(c, 2, only(x.type), {geometry.output_channels});
  c.set_output(0, x.type, geometry.output_shape());
}

// The input position that reaches output `position` through `tap`, or -1.
int64_t source_of(const Window& window, const Shape& position, const Shape& tap) {
  int64_t offset = 0;
  for (size_t i = 0; i < position.size(); ++i) {
    const int64_t spread = position[i] + window.pads_begin[i] - tap[i] * window.dilations[i];
    const int64_t source = spread / window.strides[i];
    if (spread < 0 || spread % window.strides[i] != 0 || source >= window.input[i]) return -1;
    offset = offset * window.input[i] + source;
  }
  return offset;
}

void run_conv_transpose(const OpCall& call) {
  const ConvGeometry g =
      conv_transpose_geometry(call.node, call.inputs[0].shape(), call.inputs[1].shape());
  const Window& window = g.window;
  const Reals x(call.inputs[0]);
  const Reals weights(call.inputs[1]);
  const int64_t inputs = g.input_channels / g.groups;
  const int64_t outputs = g.output_channels / g.groups;
  const int64_t plane = window.input.elements();
  const int64_t taps = window.kernel.elements();
  Shape position = filled_shape(window.output.size(), 0);
  Shape tap = position;
  int64_t written = 0;
  for (int64_t map = 0; map < g.batch * g.output_channels; ++map) {
    const int64_t channel = map % g.output_channels;
    const int64_t first = channel / outputs * inputs;
    const int64_t image = map / g.output_channels * g.input_channels;
    do {
      double sum = call.has_input(2) ? Reals(call.inputs[2])[channel] : 0;
      for (int64_t t = 0; t < taps; ++t, next_index(tap, window.kernel)) {
        const int64_t source = source_of(window, position, tap);
        for (int64_t i = first; source >= 0 && i < first + inputs; ++i) {
          sum += x[(image + i) * plane + source] *
                 weights[(i * outputs + channel % outputs) * taps + t];
        }
      }
      store(call.outputs[0], written++, sum);
    } while (next_index(position, window.output));
  }
}

constexpr OpDef kOps[] = {
    {"ConvTranspose", 1, infer_conv_transpose, run_conv_transpose, 3, Trait::Layer}};

}  // namespace

std::span<const OpDef> conv_transpose_ops() { return kOps; }

}  // namespace octet
