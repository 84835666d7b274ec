#include "quant/common/weight_matrix.h"

#include <algorithm>
#include <cstring>

namespace octet::quant {

void WeightMatrix::read_row(int64_t row, float* to) const {
  const float* from = tensor.values<float>().data();
  const int64_t count = columns();
  if (row_axis == 0) {
    std::copy_n(from + row * count, count, to);
    return;
  }
  const int64_t stride = rows();
  for (int64_t k = 0; k < count; ++k) to[k] = from[k * stride + row];
}

bool WeightMatrix::operator==(const WeightMatrix& other) const {
  if (rows() != other.rows() || columns() != other.columns()) return false;
  if (row_axis == other.row_axis) {
    return tensor.data() == other.tensor.data() ||
           std::memcmp(tensor.data(), other.tensor.data(), tensor.size_bytes()) == 0;
  }
  std::vector<float> own(columns()), others(columns());
  for (int64_t row = 0; row < rows(); ++row) {
    read_row(row, own.data());
    other.read_row(row, others.data());
    if (std::memcmp(own.data(), others.data(), own.size() * sizeof(float)) != 0) return false;
  }
  return true;
}

std::optional<WeightMatrix> product_matrix(const Node& node, const std::optional<Layer>& layer) {
  const bool plain =
      node.is("MatMul") ||
      (node.is("Gemm") && node.attributes.integer("transA", 0) == 0 &&
       node.attributes.real("alpha", 1) == 1 && node.attributes.real("beta", 1) == 1);
  if (!layer || !plain || node.input(0) == ValueId::None) return std::nullopt;
  return WeightMatrix{layer->weights, layer->weight_axis};
}

std::optional<WeightMatrix> table_matrix(const Graph& graph, const Node& node) {
  const Tensor* table = node.is("Gather") ? graph.constant(node.input(0)) : nullptr;
  if (!table || table->type() != DataType::Float32 || table->shape().size() != 2 ||
      table->size() == 0 || node.attributes.integer("axis", 0) != 0) {
    return std::nullopt;
  }
  return WeightMatrix{*table};
}

}  // namespace octet::quant
