#include "ops/params/conv_transpose.h"

#include <algorithm>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {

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

}  // namespace octet
