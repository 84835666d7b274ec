#include "quant/correct/weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/common/elements.h"
#include "quant/calibrate/statistics.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

float nearest_code(float value, float largest) {
  // Adding 1.5 * 2^23 leaves no bits for a fraction, so this rounds to even without a call.
  constexpr float kRounder = 12582912.0f;
  return (std::max(-largest, std::min(largest, value)) + kRounder) - kRounder;
}

std::vector<float> choose_scales(const Matrix& weights, const WeightFormat& format,
                                 std::span<const float> least_scales) {
  // For a channel of zeros. Its bias, if it has one, asks for a larger scale.
  constexpr float kLeastScale = 1e-18f;
  std::vector<float> scales(weights.rows, kLeastScale);
  std::copy(least_scales.begin(), least_scales.end(), scales.begin());
  uint64_t not_finite = 0;
  for (size_t r = 0; r < weights.rows; ++r) {
    const float magnitude = finite_range(weights.row(r), not_finite).magnitude();
    scales[r] = std::max({scales[r], magnitude / format.largest_code(), kLeastScale});
  }
  if (not_finite > 0) fail(ErrorCode::InvalidModel, "its weights hold NaN or infinity");
  if (!format.per_channel) scales = {*std::max_element(scales.begin(), scales.end())};
  return scales;
}

Tensor to_codes(const Matrix& codes, const Shape& shape, int axis) {
  Tensor bytes(DataType::Int8, shape);
  convert_elements(codes.to_tensor(shape, axis), bytes);
  return bytes;
}

/// A block's matrix H of input products as L D L', with its columns in `order`. A row's error e
/// costs e'He, which is a sum of squares of e[k] + sum over j > k of L[j][k] e[j]. So rounding
/// from the last column to the first can aim each term at zero.
class Feedback {
 public:
  /// `mean_share` is how much of the product of the means stays in H: the bias can cancel the rest.
  Feedback(const InputMoments& moments, const InputMoments::Block& block, double mean_share)
      : size_(block.size), order_(size_), lower_(size_ * size_) {
    const auto patches = static_cast<double>(moments.patches());
    const auto product = [&](size_t i, size_t j) {
      return block.products[std::max(i, j) * size_ + std::min(i, j)] / patches -
             (1 - mean_share) * moments.mean(block.begin + i) * moments.mean(block.begin + j);
    };
    std::vector<double> diagonal(size_);
    for (size_t i = 0; i < size_; ++i) diagonal[i] = std::max(0.0, product(i, i));
    const double average =
        std::accumulate(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(size_);
    // The strongest inputs are rounded first, while most others are free to make up for them.
    std::iota(order_.begin(), order_.end(), size_t{0});
    std::stable_sort(order_.begin(), order_.end(),
                     [&](size_t a, size_t b) { return diagonal[a] < diagonal[b]; });
    if (!(average > 0) || !std::isfinite(average)) return;

    // Correlations seen in few patches are partly chance, and damping discounts them.
    const double damping = 0.01 + 0.5 * static_cast<double>(size_) / patches;
    std::vector<double> matrix(size_ * size_);
    for (size_t i = 0; i < size_; ++i) {
      for (size_t j = 0; j < i; ++j) matrix[i * size_ + j] = product(order_[i], order_[j]);
      matrix[i * size_ + i] = diagonal[order_[i]] * (1 + damping) + damping * average / 4;
    }
    factor(matrix);
  }

  /// Replaces the block's part of a row, given in steps of its scale, with codes.
  void round(float* row, float largest) const {
    std::vector<float> aims(size_);
    for (size_t k = 0; k < size_; ++k) aims[k] = row[order_[k]];
    for (size_t j = size_; j-- > 0;) {
      const float code = nearest_code(aims[j], largest);
      const float error = row[order_[j]] - code;
      row[order_[j]] = code;
      const float* shares = &lower_[j * size_];
      for (size_t k = 0; k < j; ++k) aims[k] += error * shares[k];
    }
  }

 private:
  void factor(std::vector<double>& matrix) {
    std::vector<double> column(size_);
    for (size_t k = 0; k < size_; ++k) {
      const double pivot = matrix[k * size_ + k];
      if (!(pivot > 0)) continue;
      for (size_t i = k + 1; i < size_; ++i) {
        column[i] = matrix[i * size_ + k];
        const double share = column[i] / pivot;
        lower_[i * size_ + k] = static_cast<float>(share);
        for (size_t j = k + 1; j <= i; ++j) matrix[i * size_ + j] -= share * column[j];
      }
    }
  }

  size_t size_;
  std::vector<size_t> order_;
  std::vector<float> lower_;
};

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

RoundedWeights round_to_nearest(const Tensor& weights, int axis, const WeightFormat& format,
                                std::span<const float> least_scales) {
  Matrix matrix(weights, axis);
  RoundedWeights rounded{{}, choose_scales(matrix, format, least_scales)};
  const float largest = format.largest_code();
  for (size_t r = 0; r < matrix.rows; ++r) {
    const float scale = rounded.scale(r);
    for (float& weight : matrix.row(r)) weight = nearest_code(weight / scale, largest);
  }
  rounded.codes = to_codes(matrix, weights.shape(), axis);
  return rounded;
}

RoundedWeights round_with_feedback(const Layer& layer, const InputMoments& moments,
                                   const WeightFormat& format, ThreadPool& pool) {
  Matrix matrix = layer.matrix();
  RoundedWeights rounded{{}, choose_scales(matrix, format, {})};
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
      feedback.round(part.data(), format.largest_code());
    }
  });
  if (has_bias) rounded.bias_shift = mean_errors(layer, matrix, rounded, moments);
  rounded.codes = to_codes(matrix, layer.weights.shape(), layer.weight_axis);
  return rounded;
}

}  // namespace octet::quant
