#pragma once

// Error feedback, the method of GPTQ (Frantar et al. 2022).

#include <vector>

#include "quant/calibrate/moments.h"

namespace octet::quant {

/// Rounds to nearest, and ties to even, without a call. For magnitudes below 2^22.
template <typename Real>
Real nearest_integer(Real value) {
  // Adding 1.5 * 2^23 leaves no bits for a fraction.
  constexpr float kRounder = 12582912.0f;
  return (value + kRounder) - kRounder;
}

/// A block's matrix H of input products as L D L', with its columns in `order`. A row's error e
/// costs e'He, which is a sum of squares of e[k] + sum over j > k of L[j][k] e[j]. So rounding
/// from the last column to the first can aim each term at zero.
class Feedback {
 public:
  Feedback() = default;
  /// `mean_share` is how much of the product of the means stays in H: the bias can cancel the rest.
  Feedback(const InputMoments& moments, const InputMoments::Block& block, double mean_share);

  /// Replaces the block's part of a row with what `snap(column, aim)` gives for each weight: the
  /// nearest number to `aim` that the column can hold. Returns the cost of the error.
  template <typename Snap>
  double round(float* row, const Snap& snap) const {
    std::vector<float> aims(order_.size());
    for (size_t k = 0; k < aims.size(); ++k) aims[k] = row[order_[k]];
    double cost = 0;
    for (size_t j = aims.size(); j-- > 0;) {
      const float rounded = snap(order_[j], aims[j]);
      cost += pivots_[j] * (aims[j] - rounded) * (aims[j] - rounded);
      pass_on(j, row[order_[j]] - rounded, aims.data());
      row[order_[j]] = rounded;
    }
    return cost;
  }

 private:
  void factor(std::vector<double>& matrix);
  /// Moves the aims before place `j` to make up for its error.
  void pass_on(size_t j, float error, float* aims) const;

  std::vector<size_t> order_;
  std::vector<float> lower_;    ///< L below its diagonal, row after row.
  std::vector<double> pivots_;  ///< D.
};

}  // namespace octet::quant
