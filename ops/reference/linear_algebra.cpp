// Det and EyeLike.

#include <algorithm>
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void infer_det(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, 2);
  const size_t rank = x.shape.size();
  if (x.shape[rank - 2] != x.shape[rank - 1]) invalid("{} is not square", to_string(x.shape));
  c.set_output(0, x.type, sub_shape(x.shape, 0, rank - 2));
}

// Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant(double* matrix, int64_t n) {
  double result = 1;
  for (int64_t column = 0; column < n; ++column) {
    double* pivot = matrix + column * n;
    double* best = pivot;
    for (double* row = pivot; row != matrix + n * n; row += n) {
      if (std::abs(row[column]) > std::abs(best[column])) best = row;
    }
    if (best != pivot) {
      std::swap_ranges(pivot, pivot + n, best);
      result = -result;
    }
    if (pivot[column] == 0) return 0;
    result *= pivot[column];
    for (double* row = pivot + n; row != matrix + n * n; row += n) {
      const double factor = row[column] / pivot[column];
      for (int64_t j = column; j < n; ++j) row[j] -= factor * pivot[j];
    }
  }
  return result;
}

void run_det(const OpCall& call) {
  const int64_t n = call.inputs[0].shape().back();
  Tensor scratch(DataType::Float64, {n, n});
  double* matrix = scratch.values<double>().data();
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i) {
    read_run(call.inputs[0], i * n * n, 1, n * n, matrix);
    store(call.outputs[0], i, determinant(matrix, n));
  }
}

void infer_eye_like(const InferContext& c) {
  require_rank(c, 0, 2, 2);
  c.node.attributes.integer("k", 0);
  c.set_output(0, type_attribute(c.node, "dtype", c.input(0).type), c.input(0).shape);
}

void run_eye_like(const OpCall& call) {
  Tensor& output = call.outputs[0];
  const int64_t columns = output.shape()[1];
  const int64_t k = call.node.attributes.integer("k", 0);
  for (int64_t i = 0; i < count_of(output); ++i) {
    store(output, i, i % columns - i / columns == k ? 1.0 : 0.0);
  }
}

constexpr OpDef kOps[] = {
    {"Det", 11, infer_det, run_det, 1, Trait::KeepsType},
    {"EyeLike", 9, infer_eye_like, run_eye_like, 1},
};

}  // namespace

std::span<const OpDef> linear_algebra_ops() { return kOps; }

}  // namespace octet
