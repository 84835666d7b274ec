#pragma once

// Matrix products over packed weights: the packing, the cache blocking and the split into tasks.

#include <memory>

#include "providers/fp32/epilogue.h"

namespace octet::fp32 {

/// Some neighbouring columns of a packed matrix, stored row by row.
struct Panel {
  int64_t offset = 0;  ///< Of its first element in the packed data.
  int64_t group = 0;
  int64_t column = 0;  ///< Counted over all groups.
  int64_t columns = 0;
  int64_t width = 0;  ///< `columns`, padded with zeros to whole vectors.
};

/// How `groups` matrices of `depth` rows and `columns` columns each are cut into panels.
class Panels {
 public:
  Panels(const Routines& routines, int64_t depth, int64_t columns, int64_t groups = 1);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return groups_ * columns_; }
  int64_t count() const { return groups_ * per_group_; }
  /// The floats that the packed data takes.
  int64_t size() const { return groups_ * depth_ * round_up(columns_, lanes_); }
  Panel operator[](int64_t index) const;

 private:
  int64_t depth_;
  int64_t columns_;
  int64_t groups_;
  int64_t lanes_;
  int64_t width_;
  int64_t per_group_;
};

/// Aligned floats for weights that last as long as a plan.
class PackedFloats {
 public:
  explicit PackedFloats(int64_t count);
  /// Shares the elements of a tensor, and the other way round.
  explicit PackedFloats(const Tensor& floats);
  Tensor tensor(int64_t count) const {
    return Tensor::view(DataType::Float32, {count}, data(), bytes_);
  }
  float* data() { return reinterpret_cast<float*>(bytes_.get()); }
  const float* data() const { return reinterpret_cast<const float*>(bytes_.get()); }

 private:
  std::shared_ptr<std::byte> bytes_;
};

/// A matrix in memory. One of the strides is 1.
struct MatrixView {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// Writes one panel, whose first column is the view's first.
void pack_panel(const Routines& routines, MatrixView matrix, int64_t depth, const Panel& panel,
                float* target);

/// Writes every panel of one group.
void pack_matrix(const Routines& routines, MatrixView matrix, const Panels& panels, float* target);

/// The most rows that one `Product` may have; callers keep their addresses on the stack.
constexpr int64_t kMaxProductRows = 512;

/// The runs of a row that is read from end to end.
Runs whole_row(int64_t length);

/// out = finish(start + rows x weights). Pointers are at the first row, and at column 0.
struct Product {
  const float* const* rows = nullptr;
  int64_t row_count = 0;
  Runs runs = {};
  int64_t group_stride = 0;  ///< From one group's elements in a row to the next group's.
  const float* weights = nullptr;
  int64_t first_term = 0;  ///< The row of the weights that the first run meets.
  Rows<const float> start = {};
  Finish finish = {};
  Rows<float> out = {};
};

/// Computes the columns of the panels in `range`.
void multiply(const Routines& routines, const Product& product, const Panels& panels, Range range);

/// The multiply-adds worth handing to a thread.
constexpr int64_t kLeastTaskWork = 128 << 10;

/// How to cut a product into tasks.
struct Split {
  int64_t rows = 0;  ///< The most that a task should have.
  int64_t panel_pieces = 1;
};

/// For `rows` rows, each of which brings `row_floats` new floats into the cache.
Split split_product(int64_t rows, int64_t row_floats, const Panels& panels, int threads);

}  // namespace octet::fp32
