#pragma once

#include <octet/tensor.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/shapes.h"

namespace octet::quant {

/// The tensor itself if it is float32, and otherwise a converted copy.
Tensor as_floats(const Tensor& tensor);

/// A tensor of any type as rows that run along one axis. NaN reads as 0, and infinity as huge.
class Table {
 public:
  /// As the axis, makes each element a row.
  static constexpr int kNoAxis = Shape::kMaxRank;

  /// A negative axis counts from the end.
  Table(const Tensor& tensor, int axis);

  int64_t rows() const { return split_.length == 0 ? 0 : split_.lines(); }
  int64_t columns() const { return split_.length; }

  double at(int64_t row, int64_t column = 0) const {
    return finite(data_[split_.line_start(row) + column * split_.inner]);
  }
  std::vector<double> row(int64_t row) const;
  std::vector<double> column(int64_t column) const;

 private:
  static double finite(float x) { return std::isnan(x) ? 0 : std::clamp(x, -1e30f, 1e30f); }

  Tensor values_;
  const float* data_;
  AxisSplit split_;
};

int64_t top_index(const std::vector<double>& row);
std::vector<double> log_softmax(std::vector<double> logits, double temperature = 1);
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
/// 0 for no values.
double mean(const std::vector<double>& values);
/// Whether every value is from 0 to 1.
bool are_shares(const std::vector<double>& values);
/// Whether each row has several columns, which are probabilities that sum to 1.
bool has_distributions(const Table& table);

}  // namespace octet::quant
