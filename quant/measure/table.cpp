#include "quant/measure/table.h"

#include <numeric>

#include "quant/common/layer.h"
#include "runtime/tensor_values.h"

namespace octet::quant {

Tensor as_floats(const Tensor& tensor) {
  return tensor.type() == DataType::Float32 ? tensor
                                            : make_tensor(tensor.shape(), to_floats(tensor));
}

Table::Table(const Tensor& tensor, int axis)
    : values_(as_floats(tensor)),
      data_(values_.values<float>().data()),
      split_(split_channels(tensor.shape(), axis)) {}

std::vector<double> Table::row(int64_t row) const {
  const float* first = data_ + split_.line_start(row);
  std::vector<double> values(static_cast<size_t>(columns()));
  for (int64_t c = 0; c < columns(); ++c) values[c] = finite(first[c * split_.inner]);
  return values;
}

std::vector<double> Table::column(int64_t column) const {
  std::vector<double> values(static_cast<size_t>(rows()));
  for (int64_t r = 0; r < rows(); ++r) values[r] = at(r, column);
  return values;
}

int64_t top_index(const std::vector<double>& row) {
  return std::max_element(row.begin(), row.end()) - row.begin();
}

std::vector<double> log_softmax(std::vector<double> logits, double temperature) {
  const double top = logits[top_index(logits)];
  double sum = 0;
  for (double& x : logits) sum += std::exp(x = (x - top) / temperature);
  const double log_sum = std::log(sum);
  for (double& x : logits) x -= log_sum;
  return logits;
}

double mean(const std::vector<double>& values) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  return values.empty() ? 0 : sum / static_cast<double>(values.size());
}

bool are_shares(const std::vector<double>& values) {
  constexpr double kRounding = 1e-5;
  return std::ranges::all_of(values, [](double x) { return x > -kRounding && x < 1 + kRounding; });
}

bool has_distributions(const Table& table) {
  for (int64_t r = 0; r < table.rows(); ++r) {
    const std::vector<double> row = table.row(r);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    if (!are_shares(row) || std::abs(sum - 1) > 2e-3) return false;
  }
  return table.rows() > 0 && table.columns() > 1;
}

}  // namespace octet::quant
