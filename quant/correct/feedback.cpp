#include "quant/correct/feedback.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace octet::quant {
namespace {

size_t triangle(size_t rows) { return rows * (rows - 1) / 2; }

}  // namespace

Feedback::Feedback(const InputMoments& moments, const InputMoments::Block& block, double mean_share)
    : order_(block.size), lower_(triangle(block.size)), pivots_(block.size) {
  const size_t size = block.size;
  const auto patches = static_cast<double>(moments.patches());
  const auto product = [&](size_t i, size_t j) {
    return block.products[std::max(i, j) * size + std::min(i, j)] / patches -
           (1 - mean_share) * moments.mean(block.begin + i) * moments.mean(block.begin + j);
  };
  std::vector<double> diagonal(size);
  for (size_t i = 0; i < size; ++i) diagonal[i] = std::max(0.0, product(i, i));
  const double average =
      std::accumulate(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(size);
  // The strongest inputs are rounded first, while most others are free to make up for them.
  std::iota(order_.begin(), order_.end(), size_t{0});
  std::stable_sort(order_.begin(), order_.end(),
                   [&](size_t a, size_t b) { return diagonal[a] < diagonal[b]; });
  if (!(average > 0) || !std::isfinite(average)) return;

  // Correlations seen in few patches are partly chance, and damping discounts them.
  const double damping = 0.01 + 0.5 * static_cast<double>(size) / patches;
  std::vector<double> matrix(size * size);
  for (size_t i = 0; i < size; ++i) {
    for (size_t j = 0; j < i; ++j) matrix[i * size + j] = product(order_[i], order_[j]);
    matrix[i * size + i] = diagonal[order_[i]] * (1 + damping) + damping * average / 4;
  }
  factor(matrix);
}

void Feedback::factor(std::vector<double>& matrix) {
  const size_t size = order_.size();
  std::vector<double> column(size);
  for (size_t k = 0; k < size; ++k) {
    const double pivot = matrix[k * size + k];
    if (!(pivot > 0)) continue;
    pivots_[k] = pivot;
    for (size_t i = k + 1; i < size; ++i) {
      column[i] = matrix[i * size + k];
      const double share = column[i] / pivot;
      lower_[triangle(i) + k] = static_cast<float>(share);
      for (size_t j = k + 1; j <= i; ++j) matrix[i * size + j] -= share * column[j];
    }
  }
}

void Feedback::pass_on(size_t j, float error, float* __restrict aims) const {
  const float* shares = lower_.data() + triangle(j);
#pragma GCC unroll 4
  for (size_t k = 0; k < j; ++k) aims[k] += error * shares[k];
}

}  // namespace octet::quant
