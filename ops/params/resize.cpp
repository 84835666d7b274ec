#include "ops/params/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// Both in the order of their names in `parse`.
enum class Mapping { HalfPixel, Symmetric, PyTorch, Corners, Asymmetric, TfNearest, Crop };
enum class Rounding { PreferFloor, PreferCeil, Floor, Ceil };

// No axis is resized to more, and no filter table is larger.
constexpr double kMaxTableEntries = 1 << 26;

struct AxisRequest {
  int64_t input = 0;
  int64_t output = 0;
  float scale = 1;
  float start = 0;
  float end = 1;
};

struct Request {
  ResizeMode mode = ResizeMode::Nearest;
  Mapping mapping = Mapping::Asymmetric;
  Rounding rounding = Rounding::Floor;
  Shape output;
  std::array<AxisRequest, Shape::kMaxRank> axes;
};

bool is_modern(const Node& node) { return node.is("Resize") && node.opset >= 11; }

int64_t checked_length(double length) {
  if (!(length >= 0 && length <= kMaxTableEntries)) {
    fail(ErrorCode::LimitExceeded, "it would resize an axis to {} elements", length);
  }
  return static_cast<int64_t>(length);
}

void apply_sizes(const Node& node, const Tensor& sizes, const Shape& axes, Request& request) {
  const size_t policy =
      choice(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  float common = policy == 1 ? std::numeric_limits<float>::max() : 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    AxisRequest& axis = request.axes[axes[i]];
    const double size = number_at(sizes, i);
    if (size < 0 || (axis.input == 0 && size > 0)) {
      invalid("cannot resize an axis of {} to {}", axis.input, size);
    }
    axis.output = checked_length(size);
    if (axis.input > 0) axis.scale = static_cast<float>(size) / static_cast<float>(axis.input);
    common = policy == 1 ? std::min(common, axis.scale) : std::max(common, axis.scale);
  }
  if (policy == 0) return;
  for (const int64_t index : axes) {
    AxisRequest& axis = request.axes[index];
    axis.scale = common;
    axis.output = checked_length(std::round(common * static_cast<float>(axis.input)));
  }
}

void apply_scale(float scale, AxisRequest& axis) {
  if (!(scale > 0)) invalid("a scale is {}, but must be positive", scale);
  const float length = scale * static_cast<float>(axis.input);
  axis.scale = scale;
  axis.output = scale == 1 ? axis.input : checked_length(length);
}

Request parse(const Node& node, const Shape& input, const Tensor* first, const Tensor* second,
              const Tensor* third) {
  const auto read = [&](size_t i, const Tensor* tensor) {
    return resize_reads(node, i) && tensor && tensor->size() > 0 ? tensor : nullptr;
  };
  const Tensor* region = is_modern(node) ? read(1, first) : nullptr;
  const Tensor* scales = is_modern(node) ? read(2, second) : read(1, first);
  const Tensor* sizes = read(3, third);
  Request request;
  const size_t mode = choice(node, "mode", {"nearest", "linear", "cubic", "bilinear"});
  request.mode = mode == 3 ? ResizeMode::Linear : static_cast<ResizeMode>(mode);
  if (is_modern(node)) {
    request.mapping = static_cast<Mapping>(
        choice(node, "coordinate_transformation_mode",
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
    request.rounding = static_cast<Rounding>(
        choice(node, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  }
  for (size_t i = 0; i < input.size(); ++i) request.axes[i] = {input[i], input[i]};
  const Shape axes = listed_axes(node, input.size());
  const auto require_count = [&](std::string_view what, size_t count, size_t each) {
    if (count != axes.size() * each) {
      invalid("its {} has {} entries, but must have {}", what, count, axes.size() * each);
    }
  };

  if (region) {
    require_count("roi", region->size(), 2);
    for (size_t i = 0; i < axes.size(); ++i) {
      request.axes[axes[i]].start = static_cast<float>(number_at(*region, i));
      request.axes[axes[i]].end = static_cast<float>(number_at(*region, axes.size() + i));
    }
  }
  if (sizes) {
    if (scales) invalid("it has both scales and sizes");
    require_count("sizes", sizes->size(), 1);
    apply_sizes(node, *sizes, axes, request);
  } else {
    const auto listed = node.attributes.reals("scales");
    require_count("scales", scales ? scales->size() : listed.size(), 1);
    for (size_t i = 0; i < axes.size(); ++i) {
      apply_scale(scales ? static_cast<float>(number_at(*scales, i)) : listed[i],
                  request.axes[axes[i]]);
    }
  }
  for (size_t i = 0; i < input.size(); ++i) request.output.push_back(request.axes[i].output);
  return request;
}

// Where output `index` lies on the input. Single precision, as in the runtimes that models are
// checked against: it decides which neighbour is the nearest.
float source_position(Mapping mapping, const AxisRequest& axis, int64_t index) {
  const auto x = static_cast<float>(index);
  const auto input = static_cast<float>(axis.input);
  const auto output = static_cast<float>(axis.output);
  const float centred = (x + 0.5f) / axis.scale - 0.5f;
  switch (mapping) {
    case Mapping::HalfPixel: return centred;
    case Mapping::Symmetric: return input / 2 * (1 - output / (axis.scale * input)) + centred;
    case Mapping::PyTorch: return axis.output > 1 ? centred : 0;
    case Mapping::Corners: return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Mapping::Asymmetric: return x / axis.scale;
    case Mapping::TfNearest: return (x + 0.5f) / axis.scale;
    case Mapping::Crop: break;
  }
  if (axis.output == 1) return (axis.start + axis.end) * (input - 1) / 2;
  return axis.start * (input - 1) + x * (axis.end - axis.start) * (input - 1) / (output - 1);
}

double nearest(Rounding rounding, double position) {
  switch (rounding) {
    case Rounding::PreferFloor: return std::ceil(position - 0.5);
    case Rounding::PreferCeil: return std::floor(position + 0.5);
    case Rounding::Floor: return std::floor(position);
    case Rounding::Ceil: break;
  }
  return std::ceil(position);
}

ResizeAxis make_axis(const Node& node, const Request& request, const AxisRequest& axis) {
  ResizeAxis result;
  result.identity =
      axis.input == axis.output && axis.scale == 1 && axis.start == 0 && axis.end == 1;
  const bool filtered = !result.identity && request.mode != ResizeMode::Nearest;
  const double shrink = node.attributes.integer("antialias", 0) ? std::min(axis.scale, 1.f) : 1;
  const double reach = std::ceil((request.mode == ResizeMode::Cubic ? 2 : 1) / shrink);
  const double taps = filtered ? 2 * reach : 1;
  checked_length(taps * static_cast<double>(axis.output));
  result.taps = static_cast<int64_t>(taps);
  result.indices.resize(axis.output * result.taps);
  result.weights.resize(result.indices.size(), 1);

  const bool exclude_outside = node.attributes.integer("exclude_outside", 0) != 0;
  const double cubic_a = node.attributes.real("cubic_coeff_a", -0.75f);
  // Opset 10 does not say how to round, and its cases round up when shrinking.
  const Rounding rounding = !is_modern(node) && axis.scale < 1 ? Rounding::Ceil : request.rounding;
  const auto last = static_cast<double>(axis.input - 1);
  const auto clamped = [&](double x) { return static_cast<int64_t>(std::clamp(x, 0.0, last)); };
  for (int64_t i = 0; i < axis.output; ++i) {
    if (result.identity) {
      result.indices[i] = i;
      continue;
    }
    double position = source_position(request.mapping, axis, i);
    if (request.mapping == Mapping::Crop && !(position >= 0 && position <= last)) {
      result.outside.push_back(i);
      position = 0;
    }
    if (!std::isfinite(position)) position = 0;
    if (!filtered) {
      result.indices[i] = clamped(nearest(rounding, position));
      continue;
    }
    const std::span weights(result.weights.data() + i * result.taps, result.taps);
    double sum = 0;
    for (int64_t t = 0; t < result.taps; ++t) {
      const double source = std::floor(position) + 1 - reach + static_cast<double>(t);
      const bool excluded = exclude_outside && (source < 0 || source > last);
      const double weight =
          excluded ? 0 : filter_weight(request.mode, cubic_a, (source - position) * shrink);
      result.indices[i * result.taps + t] = clamped(source);
      weights[t] = static_cast<float>(weight);
      sum += weight;
    }
    if (sum == 0) continue;
    for (float& weight : weights) weight = static_cast<float>(weight / sum);
  }
  return result;
}

}  // namespace

double filter_weight(ResizeMode mode, double a, double distance) {
  const double x = std::abs(distance);
  if (mode == ResizeMode::Linear) return std::max(1 - x, 0.0);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a : 0;
}

bool resize_reads(const Node& node, size_t i) {
  if (!is_modern(node)) return i == 1;
  return i > 1 ||
         node.attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
}

Shape resized_shape(const Node& node, const Shape& input, const Tensor* first, const Tensor* second,
                    const Tensor* third) {
  return parse(node, input, first, second, third).output;
}

ResizeGeometry resize_geometry(const Node& node, const Shape& input, const Tensor* first,
                               const Tensor* second, const Tensor* third) {
  const Request request = parse(node, input, first, second, third);
  ResizeGeometry geometry{request.mode, input, request.output, {}};
  geometry.extrapolation_value = node.attributes.real("extrapolation_value", 0.f);
  if (request.output.elements() == 0) return geometry;
  for (size_t i = 0; i < input.size(); ++i) {
    geometry.axes.push_back(make_axis(node, request, request.axes[i]));
    geometry.extrapolates |= !geometry.axes.back().outside.empty();
  }
  return geometry;
}

}  // namespace octet
