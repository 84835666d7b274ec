#include <octet/vision.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

/// The first item's scores, from a shape such as C, NxC, NxCx1x1 or Nx1x1xC.
std::vector<float> first_row(const Tensor& scores) {
  const Shape& shape = scores.shape();
  const int64_t* item = shape.begin() + (shape.size() > 1 ? 1 : 0);
  if (scores.size() == 0 ||
      std::count_if(item, shape.end(), [](int64_t n) { return n > 1; }) != 1) {
    fail(ErrorCode::InvalidArgument,
         "expected a score for each of two or more classes, but the output has shape {}",
         to_string(shape));
  }
  std::vector<float> row = to_floats(scores);
  row.resize(*std::max_element(item, shape.end()));
  // A class may be masked with minus infinity, so long as another is finite.
  if (std::ranges::any_of(row, [](float score) { return std::isnan(score); }) ||
      std::isinf(*std::max_element(row.begin(), row.end()))) {
    fail(ErrorCode::InvalidArgument, "the model's output holds NaN or infinity");
  }
  return row;
}

/// Whether `row / unit` is a distribution, allowing for each element being rounded to 8 bits.
bool are_probabilities(const std::vector<float>& row, float unit) {
  const auto [low, high] = std::minmax_element(row.begin(), row.end());
  const double total = std::accumulate(row.begin(), row.end(), 0.0) / unit;
  return *low >= 0 && *high <= unit * 1.001f &&
         std::abs(total - 1) <= 1e-3 + static_cast<double>(row.size()) / 500;
}

void softmax(std::vector<float>& row) {
  const float peak = *std::max_element(row.begin(), row.end());
  double total = 0;
  for (float& score : row) total += score = std::exp(score - peak);
  for (float& score : row) score = static_cast<float>(score / total);
}

}  // namespace

std::vector<Prediction> top_classes(const Tensor& scores, size_t count) {
  std::vector<float> row = first_row(scores);

  // Ranked before softmax, which rounds the unlikely classes to one value.
  std::vector<Prediction> best(row.size());
  for (size_t i = 0; i < row.size(); ++i) best[i].index = static_cast<int64_t>(i);
  count = std::min(count, best.size());
  std::partial_sort(best.begin(), best.begin() + static_cast<ptrdiff_t>(count), best.end(),
                    [&](Prediction a, Prediction b) {
                      return std::pair(-row[a.index], a.index) < std::pair(-row[b.index], b.index);
                    });
  best.resize(count);

  float unit = scores.type() == DataType::UInt8 ? 256 : 1;
  if (!are_probabilities(row, unit)) {
    softmax(row);
    unit = 1;
  }
  for (Prediction& prediction : best) prediction.probability = row[prediction.index] / unit;
  return best;
}

}  // namespace octet
