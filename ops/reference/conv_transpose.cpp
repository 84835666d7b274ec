#include "ops/params/conv_transpose.h"

#include <algorithm>

#include "ops/common/attributes.h"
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

ConvGeometry conv_transpose_geometry(const Node& node, const Shape& input, const Shape& weights) {
  ConvGeometry geometry;
  geometry.groups = positive_attribute(node, "group", 1);
  if (input.size() < 3 || weights.size() != input.size() || weights[0] != input[1] ||
      input[1] % geometry.groups != 0) {
    invalid("an input of {} does not fit weights of {} in {} group(s)", to_string(input),
            to_string(weights), geometry.groups);
  }
  geometry.batch = input[0];
  geometry.input_channels = input[1];
  geometry.output_channels = checked_multiply(weights[1], geometry.groups);

  Window& window = geometry.window;
  window.input = sub_shape(input, 2);
  window.kernel = sub_shape(weights, 2);
  const size_t rank = window.input.size();
  const Shape declared = node.attributes.integers("kernel_shape");
  if ((!declared.empty() && declared != window.kernel) || window.kernel.elements() == 0) {
    invalid("weights of {} do not fit kernel_shape", to_string(weights));
  }
  window.strides = bounded_list(node, "strides", rank, 1);
  window.dilations = bounded_list(node, "dilations", rank, 1);
  const Shape pads = bounded_list(node, "pads", 2 * rank, 0);
  const Shape extra = bounded_list(node, "output_padding", rank, 0);
  // Some exporters put the batch and the channels in `output_shape`.
  const size_t listed = node.attributes.integers("output_shape").size();
  const size_t leading = listed == rank + 2 ? 2 : 0;
  const Shape wanted = sub_shape(bounded_list(node, "output_shape", rank + leading, 0), leading);
  enum : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };
  const size_t padding = choice(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});

  for (size_t i = 0; i < rank; ++i) {
    const int64_t full =
        checked_add(checked_add(checked_multiply(window.input[i] - 1, window.strides[i]),
                                checked_multiply(window.kernel[i] - 1, window.dilations[i])),
                    extra[i] + 1);
    int64_t begin = padding == kValid ? 0 : pads[i];
    int64_t output = full - (padding == kValid ? 0 : pads[i] + pads[rank + i]);
    if (listed > 0 || padding >= kSameUpper) {
      output = listed > 0 ? wanted[i] : checked_multiply(window.input[i], window.strides[i]);
      const int64_t total = std::max<int64_t>(full - output, 0);
      begin = padding == kSameUpper ? total / 2 : total - total / 2;
    }
    if (output < 0) invalid("its pads remove more than the {} elements of an axis", full);
    window.output.push_back(output);
    window.pads_begin.push_back(begin);
    window.pads_end.push_back(full - extra[i] - output - begin);
  }
  return geometry;
}

int64_t transposed_multiply_adds(const ConvGeometry& geometry) {
  ConvGeometry mirrored = geometry;
  mirrored.window.output = geometry.window.input;
  return mirrored.multiply_adds();
}

std::span<const OpDef> conv_transpose_ops() { return kOps; }

}  // namespace octet
