#pragma once

// The weights of matrix products and of embeddings, seen alike.

#include <optional>
#include <span>

#include "quant/common/layer.h"

namespace octet::quant {

/// A float32 matrix with a row for each output of a product, or for each entry of a table. It
/// shares the tensor's memory.
struct WeightMatrix {
  Tensor tensor;
  int row_axis = 0;

  int64_t rows() const { return tensor.shape()[row_axis]; }
  int64_t columns() const { return tensor.shape()[1 - row_axis]; }
  void read_row(int64_t row, float* to) const;

  /// Whether the rows hold the same bits, as when a language model's last layer is its embedding.
  bool operator==(const WeightMatrix& other) const;
};

/// For a MatMul, or a Gemm that is one but for `transB` and its bias, with constant weights.
std::optional<WeightMatrix> product_matrix(const Node& node, const std::optional<Layer>& layer);

/// For a Gather of the rows of a constant matrix.
std::optional<WeightMatrix> table_matrix(const Graph& graph, const Node& node);

}  // namespace octet::quant
