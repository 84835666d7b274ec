#include "quant/correct/weights.h"

#include <algorithm>
#include <bit>

#include "ops/common/elements.h"
#include "quant/calibrate/statistics.h"
#include "quant/correct/feedback.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

float nearest_code(float value, float largest) {
  return nearest_integer(std::max(-largest, std::min(largest, value)));
}

/// Calls `visit(index, channel)` for each element in order, in loops that can be vectorized.
template <typename Visit>
void for_each_weight(const AxisSplit& split, const Visit& visit) {
  const int64_t length = split.length, inner = split.inner;
  for (int64_t o = 0; o < split.outer; ++o) {
    if (inner == 1) {
      for (int64_t c = 0; c < length; ++c) visit(o * length + c, c);
      continue;
    }
    for (int64_t c = 0; c < length; ++c) {
      for (int64_t i = 0; i < inner; ++i) visit((o * length + c) * inner + i, c);
    }
  }
}

/// One for each channel, which are all the same unless the format is `per_channel`.
std::vector<float> choose_scales(const Tensor& weights, int axis, const WeightFormat& format,
                                 std::span<const float> least_scales) {
  // For a channel of zeros. Its bias, if it has one, asks for a larger scale.
  constexpr float kLeastScale = 1e-18f;
  require_finite(weights);
  const AxisSplit split = split_channels(weights.shape(), axis);
  // Magnitudes are in the order of their bits, and a maximum of integers is vectorized.
  std::vector<int32_t> magnitudes(split.length);
  for_each_weight(
      split, [from = weights.values<float>().data(), to = magnitudes.data()](int64_t i, int64_t c) {
        to[c] = std::max(to[c], std::bit_cast<int32_t>(from[i]) & INT32_MAX);
      });
  std::vector<float> scales(split.length, kLeastScale);
  std::copy(least_scales.begin(), least_scales.end(), scales.begin());
  for (size_t c = 0; c < scales.size(); ++c) {
    scales[c] = std::max(
        {scales[c], std::bit_cast<float>(magnitudes[c]) / format.largest_code(), kLeastScale});
  }
  if (!format.per_channel) std::ranges::fill(scales, +*std::ranges::max_element(scales));
  return scales;
}

Tensor to_codes(const Matrix& codes, const Shape& shape, int axis) {
  Tensor bytes(DataType::Int8, shape);
  convert_elements(codes.to_tensor(shape, axis), bytes);
  return bytes;
}

std::vector<float> mean_errors(const Layer& layer, const Matrix& codes,
                               const RoundedWeights& rounded, const InputMoments& moments) {
  const Matrix weights = layer.matrix();
  std::vector<double> means(weights.columns * layer.groups);
  for (size_t column = 0; column < means.size(); ++column) means[column] = moments.mean(column);
  std::vector<float> errors(weights.rows);
  for (size_t r = 0; r < weights.rows; ++r) {
    const double* mean = &means[r / (weights.rows / layer.groups) * weights.columns];
    double error = 0;
    for (size_t k = 0; k < weights.columns; ++k) {
      error += (weights.row(r)[k] - codes.row(r)[k] * rounded.scale(r)) * mean[k];
    }
    errors[r] = static_cast<float>(error);
  }
  return errors;
}

}  // namespace

void require_finite(const Tensor& weights) {
  uint64_t not_finite = 0;
  finite_range(weights.values<float>(), not_finite);
  if (not_finite > 0) fail(ErrorCode::InvalidModel, "its weights hold NaN or infinity");
}

// It makes no copy of the weights, which may be a table of gigabytes.
RoundedWeights round_to_nearest(const Tensor& weights, int axis, const WeightFormat& format,
                                std::span<const float> least_scales) {
  RoundedWeights rounded{{DataType::Int8, weights.shape()},
                         choose_scales(weights, axis, format, least_scales)};
  for_each_weight(
      split_channels(weights.shape(), axis),
      [from = weights.values<float>().data(), to = rounded.codes.values<int8_t>().data(),
       scales = rounded.scales.data(), largest = format.largest_code()](int64_t i, int64_t c) {
        to[i] = static_cast<int8_t>(nearest_code(from[i] / scales[c], largest));
      });
  if (!format.per_channel) rounded.scales.resize(1);
  return rounded;
}

RoundedWeights round_with_feedback(const Layer& layer, const InputMoments& moments,
                                   const WeightFormat& format, ThreadPool& pool) {
  Matrix matrix = layer.matrix();
  RoundedWeights rounded{{}, choose_scales(layer.weights, layer.weight_axis, format, {})};
  if (!format.per_channel) rounded.scales.resize(1);
  const bool has_bias = layer.bias_node != NodeId::None;
  const double mean_share =
      has_bias ? std::min(1.0, 0.02 + 1.0 / static_cast<double>(moments.samples())) : 1;
  const size_t group_rows = matrix.rows / layer.groups;
  pool.parallel_for(std::ssize(moments.blocks()), [&](int64_t b, int /*thread*/) {
    const InputMoments::Block& block = moments.blocks()[b];
    const Feedback feedback(moments, block, mean_share);
    const size_t first_row = block.begin / matrix.columns * group_rows;
    for (size_t r = first_row; r < first_row + group_rows; ++r) {
      const std::span<float> part = matrix.row(r).subspan(block.begin % matrix.columns, block.size);
      const float scale = rounded.scale(r);
      for (float& weight : part) weight /= scale;
      feedback.round(part.data(), [largest = format.largest_code()](size_t /*column*/, float aim) {
        return nearest_code(aim, largest);
      });
    }
  });
  if (has_bias) rounded.bias_shift = mean_errors(layer, matrix, rounded, moments);
  rounded.codes = to_codes(matrix, layer.weights.shape(), layer.weight_axis);
  return rounded;
}

}  // namespace octet::quant
