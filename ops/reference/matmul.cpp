// MatMul, Gemm and MatMulInteger. Floats are summed in double, and integers modulo 2^64.

#include <algorithm>
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

/// A stack of matrices inside a tensor. Without a tensor, every element is zero.
struct Matrices {
  const Tensor* tensor = nullptr;
  Shape batch_strides;
  int64_t row_step = 0;
  int64_t column_step = 0;

  /// Both read `count` elements from (`row`, `column`) of the matrix that starts at `offset`.
  template <typename Wide>
  void read_row(int64_t offset, int64_t row, int64_t column, int64_t count, Wide* values) const {
    read(offset + row * row_step + column * column_step, column_step, count, values);
  }
  template <typename Wide>
  void read_column(int64_t offset, int64_t row, int64_t column, int64_t count, Wide* values) const {
    read(offset + row * row_step + column * column_step, row_step, count, values);
  }

  template <typename Wide>
  void read(int64_t first, int64_t step, int64_t count, Wide* values) const {
    if (tensor) return read_run(*tensor, first, step, count, values);
    std::fill_n(values, count, 0);
  }
};

/// `tensor`, taken to have the shape `own`, broadcast to a stack of matrices of shape `target`.
Matrices matrices_of(const Tensor* tensor, const Shape& own, const Shape& target) {
  const Shape strides = broadcast_strides(own, target);
  const size_t batch = target.size() - 2;
  return {tensor, sub_shape(strides, 0, batch), strides[batch], strides[batch + 1]};
}

/// The sizes of a product [batch, rows, depth] x [batch, depth, columns].
struct ProductShape {
  Shape batch;
  int64_t rows;
  int64_t depth;
  int64_t columns;

  Shape left() const { return joined(batch, {rows, depth}); }
  Shape right() const { return joined(batch, {depth, columns}); }
};

struct Product {
  ProductShape shape;
  Matrices a;
  Matrices b;
  Matrices a_zero;  ///< One value for each row.
  Matrices b_zero;  ///< One value for each column.
};

// Rows of the result that share each row of the right operand that is read.
constexpr int64_t kRows = 8;

/// Calls `finish(row, column, count, sums)` for each run of one matrix of the result.
template <typename Wide, typename Finish>
void multiply_one(const Product& product, const Runs& batch, Finish finish) {
  const ProductShape& shape = product.shape;
  Wide sums[kRows][kChunk];
  Wide a_zeros[kRows];
  Wide a[kRows];
  Wide b_zeros[kChunk];
  Wide b[kChunk];
  for (int64_t row = 0; row < shape.rows; row += kRows) {
    const int64_t rows = std::min(kRows, shape.rows - row);
    product.a_zero.read_column(batch.offset(2), row, 0, rows, a_zeros);
    for (int64_t column = 0; column < shape.columns; column += kChunk) {
      const int64_t columns = std::min(kChunk, shape.columns - column);
      product.b_zero.read_row(batch.offset(3), 0, column, columns, b_zeros);
      for (int64_t r = 0; r < rows; ++r) std::fill_n(sums[r], columns, 0);
      for (int64_t k = 0; k < shape.depth; ++k) {
        product.a.read_column(batch.offset(0), row, k, rows, a);
        product.b.read_row(batch.offset(1), k, column, columns, b);
        for (int64_t r = 0; r < rows; ++r) {
          const Wide factor = a[r] - a_zeros[r];
          for (int64_t c = 0; c < columns; ++c) sums[r][c] += factor * (b[c] - b_zeros[c]);
        }
      }
      for (int64_t r = 0; r < rows; ++r) finish(row + r, column, columns, sums[r]);
    }
  }
}

/// Writes `alpha * a * b + beta * c`.
template <typename Wide>
void multiply_as(const Product& product, double alpha, double beta, const Matrices& c, Tensor& y) {
  const ProductShape& shape = product.shape;
  Runs batch(shape.batch,
             {product.a.batch_strides, product.b.batch_strides, product.a_zero.batch_strides,
              product.b_zero.batch_strides},
             1);
  // Integers take only whole factors, which may be negative.
  const auto widen = [](double factor) {
    return std::is_integral_v<Wide> ? static_cast<Wide>(static_cast<int64_t>(factor))
                                    : static_cast<Wide>(factor);
  };
  for (; batch; batch.next()) {
    multiply_one<Wide>(product, batch, [&](int64_t row, int64_t column, int64_t count, Wide* sums) {
      Wide addends[kChunk];
      c.read_row(0, row, column, count, addends);
      for (int64_t i = 0; i < count; ++i) {
        sums[i] = widen(alpha) * sums[i] + widen(beta) * addends[i];
      }
      write_run(y, (batch.position() * shape.rows + row) * shape.columns + column, count, sums);
    });
  }
}

void multiply(const Product& product, Tensor& y, double alpha = 1, double beta = 0,
              const Matrices& c = {}) {
  if (contains(kFloats, y.type())) return multiply_as<double>(product, alpha, beta, c, y);
  multiply_as<uint64_t>(product, alpha, beta, c, y);
}

// A vector is a matrix of one row on the left, and of one column on the right.
Shape as_left(const Shape& a) { return a.size() == 1 ? Shape{1, a[0]} : a; }
Shape as_right(const Shape& b) { return b.size() == 1 ? Shape{b[0], 1} : b; }
// Likewise a list of zero points runs down the left's rows, and along the right's columns.
Shape as_row_zero_points(const Shape& shape) { return as_right(shape); }

ProductShape matmul_shape(const Shape& a_shape, const Shape& b_shape) {
  const Shape a = as_left(a_shape);
  const Shape b = as_right(b_shape);
  if (a.empty() || b.empty() || a.back() != b[b.size() - 2]) {
    invalid("cannot multiply {} by {}", to_string(a_shape), to_string(b_shape));
  }
  return {broadcast_shapes(sub_shape(a, 0, a.size() - 2), sub_shape(b, 0, b.size() - 2)),
          a[a.size() - 2], a.back(), b.back()};
}

ProductShape describe_matmul(const InferContext& context, DataType type) {
  const Shape& a = context.inputs[0].shape;
  const Shape& b = context.inputs[1].shape;
  const ProductShape product = matmul_shape(a, b);
  Shape shape = product.batch;
  if (a.size() > 1) shape.push_back(product.rows);
  if (b.size() > 1) shape.push_back(product.columns);
  context.set_output(0, type, shape);
  return product;
}

void infer_matmul(const InferContext& context) {
  const DataType type = typed_input(context, 0, kNumbers).type;
  typed_input(context, 1, only(type));
  describe_matmul(context, type);
}

void infer_matmul_integer(const InferContext& context) {
  const DataType a = typed_input(context, 0, kBytes).type;
  const DataType b = typed_input(context, 1, kBytes).type;
  const ProductShape product = describe_matmul(context, DataType::Int32);
  if (context.has_input(2)) {
    require_broadcasts_to(as_row_zero_points(typed_input(context, 2, only(a)).shape),
                          joined(product.batch, {product.rows, 1}));
  }
  if (context.has_input(3)) {
    require_broadcasts_to(typed_input(context, 3, only(b)).shape,
                          joined(product.batch, {1, product.columns}));
  }
}

void run_matmul(const OpCall& call) {
  const Tensor& a = call.inputs[0];
  const Tensor& b = call.inputs[1];
  const bool is_integer = call.node.is("MatMulInteger");
  const Tensor* a_zero = is_integer ? elements_of(call, 2) : nullptr;
  const Tensor* b_zero = is_integer ? elements_of(call, 3) : nullptr;
  const ProductShape shape = matmul_shape(a.shape(), b.shape());
  multiply(
      {shape, matrices_of(&a, as_left(a.shape()), shape.left()),
       matrices_of(&b, as_right(b.shape()), shape.right()),
       matrices_of(a_zero, a_zero ? as_row_zero_points(a_zero->shape()) : Shape(), shape.left()),
       matrices_of(b_zero, b_zero ? b_zero->shape() : Shape(), shape.right())},
      call.outputs[0]);
}

bool is_transposed(const Node& node, size_t input) {
  return node.attributes.integer(input == 0 ? "transA" : "transB", 0) != 0;
}

ProductShape gemm_shape(const Node& node, const Shape& a, const Shape& b) {
  return matmul_shape(is_transposed(node, 0) ? Shape{a[1], a[0]} : a,
                      is_transposed(node, 1) ? Shape{b[1], b[0]} : b);
}

void infer_gemm(const InferContext& context) {
  const TensorInfo& a = typed_input(context, 0, kNumbers);
  const TensorInfo& b = typed_input(context, 1, only(a.type));
  for (const size_t i : {0, 1}) require_rank(context, i, 2, 2);
  const ProductShape product = gemm_shape(context.node, a.shape, b.shape);
  const Shape shape = {product.rows, product.columns};
  if (context.has_input(2)) {
    require_broadcasts_to(typed_input(context, 2, only(a.type)).shape, shape);
  }
  for (const std::string_view name : {"alpha", "beta"}) {
    const float factor = context.node.attributes.real(name, 1.0F);
    const bool whole = std::trunc(factor) == factor && std::fabs(factor) < 0x1p62F;
    if (!whole && !contains(kFloats, a.type)) {
      fail(ErrorCode::Unsupported, "integers cannot be scaled by {} = {}", name, factor);
    }
  }
  context.set_output(0, a.type, shape);
}

void run_gemm(const OpCall& call) {
  const auto operand = [&](size_t i) {
    Matrices matrix = matrices_of(&call.inputs[i], call.inputs[i].shape(), call.inputs[i].shape());
    if (is_transposed(call.node, i)) std::swap(matrix.row_step, matrix.column_step);
    return matrix;
  };
  Tensor& y = call.outputs[0];
  const float beta = call.node.attributes.real("beta", 1.0F);
  const Tensor* c = beta != 0 ? elements_of(call, 2) : nullptr;
  const ProductShape shape = gemm_shape(call.node, call.inputs[0].shape(), call.inputs[1].shape());
  multiply({shape, operand(0), operand(1), {}, {}}, y, call.node.attributes.real("alpha", 1.0F),
           c ? beta : 0, c ? matrices_of(c, c->shape(), y.shape()) : Matrices());
}

constexpr OpDef kMatmulOps[] = {
    {"Gemm", 7, infer_gemm, run_gemm, 3, Trait::Layer},
    {"MatMul", 1, infer_matmul, run_matmul, 2, Trait::Layer},
    {"MatMulInteger", 10, infer_matmul_integer, run_matmul, 4, Trait::Heavy},
};

}  // namespace

std::span<const OpDef> matmul_ops() { return kMatmulOps; }

}  // namespace octet
