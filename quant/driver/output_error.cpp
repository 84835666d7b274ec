#include "quant/driver/output_error.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quant/common/layer.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

Tensor as_floats(const Tensor& tensor) {
  return tensor.type() == DataType::Float32 ? tensor
                                            : make_tensor(tensor.shape(), to_floats(tensor));
}

/// The rows of a tensor of scores, in double and with anything that is not finite made finite.
class Rows {
 public:
  explicit Rows(const Tensor& scores)
      : scores_(as_floats(scores)),
        split_(split_channels(scores.shape(), scores.shape().size() >= 4 ? 1 : -1)) {}

  size_t size() const { return split_.length == 0 ? 0 : static_cast<size_t>(split_.lines()); }

  std::vector<double> operator[](size_t r) const {
    constexpr float kHuge = 1e30f;
    const float* first =
        scores_.values<float>().data() + split_.line_start(static_cast<int64_t>(r));
    std::vector<double> row(static_cast<size_t>(split_.length));
    for (int64_t c = 0; c < split_.length; ++c) {
      const float x = first[c * split_.inner];
      row[c] = std::isnan(x) ? 0 : std::clamp(x, -kHuge, kHuge);
    }
    return row;
  }

 private:
  Tensor scores_;
  AxisSplit split_;
};

int64_t top_index(const std::vector<double>& row) {
  return std::max_element(row.begin(), row.end()) - row.begin();
}

bool is_distribution(const std::vector<double>& row) {
  return *std::min_element(row.begin(), row.end()) >= 0 &&
         std::abs(std::accumulate(row.begin(), row.end(), 0.0) - 1) < 2e-3;
}

void take_logarithms(std::vector<double>& probabilities) {
  for (double& p : probabilities) p = std::log(std::max(p, 1e-12));
}

std::vector<double> log_softmax(std::vector<double> logits, double temperature) {
  const double top = logits[top_index(logits)];
  double sum = 0;
  for (double& x : logits) sum += std::exp(x = (x - top) / temperature);
  const double log_sum = std::log(sum);
  for (double& x : logits) x -= log_sum;
  return logits;
}

double divergence(const std::vector<double>& a, const std::vector<double>& b, double temperature) {
  const std::vector<double> p = log_softmax(a, temperature);
  const std::vector<double> q = log_softmax(b, temperature);
  double sum = 0;
  for (size_t c = 0; c < p.size(); ++c) sum += std::exp(p[c]) * (p[c] - q[c]);
  return std::max(sum, 0.0);
}

}  // namespace

void SignalAndNoise::add(const Tensor& expected, const Tensor& actual) {
  const Tensor wanted = as_floats(expected);
  const Tensor got = expected.shape() == actual.shape()
                         ? as_floats(actual)
                         : Tensor(DataType::Float32, expected.shape());
  const std::span<const float> x = wanted.values<float>();
  const std::span<const float> y = got.values<float>();
  for (size_t i = 0; i < x.size(); ++i) {
    if (!std::isfinite(x[i])) continue;
    const double error = std::isfinite(y[i]) ? double{y[i]} - x[i] : x[i];
    signal += double{x[i]} * x[i];
    noise += error * error;
  }
}

double SignalAndNoise::decibels() const {
  constexpr double kLimit = 200;
  return noise == 0 ? kLimit : std::clamp(10 * std::log10(signal / noise), -kLimit, kLimit);
}

std::vector<int64_t> top_indices(const Tensor& scores) {
  const Rows rows(scores);
  std::vector<int64_t> indices(rows.size());
  for (size_t r = 0; r < rows.size(); ++r) indices[r] = top_index(rows[r]);
  return indices;
}

void OutputError::add(std::span<const Tensor> expected, std::span<const Tensor> actual) {
  outputs_.resize(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) outputs_[i].add(expected[i], actual[i]);
  if (!expected.empty()) add_rows(expected[0], actual[0]);
}

void OutputError::add_rows(const Tensor& expected, const Tensor& actual) {
  const Rows wanted(expected);
  const Rows got(actual);
  rows_ += static_cast<double>(wanted.size());
  if (expected.shape() != actual.shape()) return;
  if (expected.type() == DataType::Int64 || expected.type() == DataType::Int32) {
    // The model has picked its classes itself.
    for (size_t r = 0; r < wanted.size(); ++r) agreeing_ += wanted[r] == got[r];
    return;
  }
  for (size_t r = 0; r < wanted.size(); ++r) {
    std::vector<double> a = wanted[r];
    std::vector<double> b = got[r];
    classes_ = wanted.size() == 1 ? a.size() : 0;
    agreeing_ += top_index(a) == top_index(b);
    if (is_distribution(a)) {
      take_logarithms(a);
      take_logarithms(b);
    }
    divergence_ += divergence(a, b, 1);
    if (classes_ > 0) softened_divergence_ += divergence(a, b, 2);
  }
}

double OutputError::sqnr_db() const {
  double worst = SignalAndNoise{}.decibels();
  for (const SignalAndNoise& output : outputs_) worst = std::min(worst, output.decibels());
  return worst;
}

double OutputError::loss() const {
  // Fewer scores in a row may well be coordinates, which a softmax would make nonsense of.
  constexpr size_t kFewestClasses = 10;
  double error = 0;
  for (const SignalAndNoise& output : outputs_) error += std::pow(10, -output.decibels() / 10);
  if (outputs_.size() > 1 || classes_ < kFewestClasses) return error;
  return std::sqrt(error * (softened_divergence_ / rows_ + 1e-3 * error));
}

}  // namespace octet::quant
