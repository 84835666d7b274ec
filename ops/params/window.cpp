#include "ops/params/window.h"

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

// Keeps every product of two window sizes, and sums of a few, inside 64 bits.
constexpr int64_t kMaxWindowValue = int64_t{1} << 30;

std::span<const int64_t> window_list(const Node& node, std::string_view name, size_t count,
                                     int64_t least) {
  const std::span<const int64_t> values = node.attributes.integers(name);
  if (!values.empty() && values.size() != count) {
    invalid("attribute '{}' has {} value(s), but the input needs {}", name, values.size(), count);
  }
  for (const int64_t value : values) {
    if (value < least || value > kMaxWindowValue) {
      invalid("attribute '{}' holds {}, which is out of range", name, value);
    }
  }
  return values;
}

Window slide(const Node& node, const Shape& input, const Shape& kernel, bool ceil_mode) {
  const size_t rank = kernel.size();
  const auto ones_or = [&](std::string_view name) {
    const Shape values = window_list(node, name, rank, 1);
    return values.empty() ? filled_shape(rank, 1) : values;
  };
  const Shape zeros = filled_shape(rank, 0);
  Window window{sub_shape(input, 2),  zeros, kernel, ones_or("strides"),
                ones_or("dilations"), zeros, zeros};
  const std::span<const int64_t> pads = window_list(node, "pads", 2 * rank, 0);
  const std::string_view mode = node.attributes.text("auto_pad", "NOTSET");
  const bool same = mode == "SAME_UPPER" || mode == "SAME_LOWER";
  const bool declared = mode == "NOTSET" || mode.empty();
  if (!same && !declared && mode != "VALID") invalid("unknown auto_pad '{}'", mode);

  for (size_t i = 0; i < rank; ++i) {
    const int64_t size = window.input[i];
    const int64_t stride = window.strides[i];
    const int64_t extent = checked_add(checked_multiply(kernel[i] - 1, window.dilations[i]), 1);
    int64_t& begin = window.pads_begin[i];
    int64_t& end = window.pads_end[i];
    if (same) {
      window.output[i] = ceil_divide(size, stride);
      const int64_t total = std::max<int64_t>(0, (window.output[i] - 1) * stride - size + extent);
      begin = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      end = total - begin;
      continue;
    }
    if (declared && !pads.empty()) {
      begin = pads[i];
      end = pads[rank + i];
    }
    const int64_t slack = checked_add(size, begin + end) - extent;
    const int64_t reach = ceil_mode ? checked_add(slack, stride - 1) : slack;
    if (reach < 0) {
      invalid("a window of {} does not fit the padded input {}", to_string(kernel),
              to_string(input));
    }
    window.output[i] = reach / stride + 1;
    // No window starts in the end padding.
    if (ceil_mode && (window.output[i] - 1) * stride >= size + begin) --window.output[i];
  }
  return window;
}

void require_spatial_axes(const Shape& input) {
  if (input.size() < 3) invalid("the input {} must have a rank of at least 3", to_string(input));
}

}  // namespace

Shape ConvGeometry::output_shape() const { return joined({batch, output_channels}, window.output); }

int64_t ConvGeometry::multiply_adds() const {
  return checked_multiply(output_shape().elements(),
                          input_channels / groups * window.kernel.elements());
}

ConvGeometry conv_geometry(const Node& node, const Shape& input, const Shape& weights) {
  require_spatial_axes(input);
  const int64_t groups = node.attributes.integer("group", 1);
  if (groups < 1) invalid("attribute 'group' is {}, but must be positive", groups);
  if (weights.size() != input.size() || checked_multiply(weights[1], groups) != input[1] ||
      weights[0] % groups != 0) {
    invalid("weights of shape {} do not fit the input {} in {} group(s)", to_string(weights),
            to_string(input), groups);
  }
  const Shape kernel = sub_shape(weights, 2);
  const Shape declared = window_list(node, "kernel_shape", kernel.size(), 1);
  if (kernel.elements() == 0) invalid("the weights {} have an empty kernel", to_string(weights));
  if (!declared.empty() && declared != kernel) {
    invalid("attribute 'kernel_shape' is {}, but the weights are {}", to_string(declared),
            to_string(weights));
  }
  return {input[0], groups, input[1], weights[0], slide(node, input, kernel, false)};
}

Window pool_window(const Node& node, const Shape& input) {
  require_spatial_axes(input);
  const Shape kernel = window_list(node, "kernel_shape", input.size() - 2, 1);
  if (kernel.empty()) invalid("attribute 'kernel_shape' is missing");
  kernel.elements();  // Throws on overflow.
  return slide(node, input, kernel, node.attributes.integer("ceil_mode", 0) != 0);
}

}  // namespace octet
