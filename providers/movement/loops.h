#pragma once

// Nested loops over several strided arrays, under broadcasting and rearranging operators.

#include <array>

#include "providers/common/kernel_support.h"

namespace octet {

/// Elements between neighbours along each axis. `pixel_stride` counts only under `ChannelsLast`.
Shape strides_of(const Shape& shape, Layout layout, int64_t pixel_stride);
inline Shape strides_of(const Shape& shape, Layout layout = Layout::Plain) {
  return strides_of(shape, layout, shape.size() > 1 ? shape[1] : 1);
}

inline Shape strides_of(const Shape& shape, Layout layout, const Buffer& buffer) {
  return strides_of(shape, layout, buffer.pixel_stride);
}

/// The axes in the order that memory runs through them.
Shape memory_order(size_t rank, Layout layout);

/// The position of entry `index` of an array, counted in the order of its axes.
inline int64_t offset_of(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    offset += index % shape[axis] * strides[axis];
  }
  return offset;
}

/// The strides after a reshape to `to`, unless it joins axes that are apart in memory.
std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to);

/// The strides of an array that is broadcast to `rank` axes: 0 wherever it repeats.
Shape broadcast_strides(const Shape& shape, const Shape& strides, size_t rank);

/// An element's position in each array. Array 0 is the one written.
using Offsets = std::array<int64_t, 4>;

class Loops {
 public:
  struct Loop {
    int64_t count = 1;
    Offsets steps = {};
  };

  /// Visits `shape` in the order of the first array's memory, in as few loops as the strides allow.
  Loops(const Shape& shape, std::span<const Shape> strides, size_t element_bytes);

  /// The two innermost loops, which routines take as rows and columns.
  const Loop& rows() const { return loops_[1]; }
  const Loop& columns() const { return loops_[0]; }

  /// Makes each row one element, unless the first `arrays` arrays all have adjacent columns.
  void require_adjacent_columns(size_t arrays);

  /// Makes the rows run along adjacent elements of an array, if any outer loop does.
  void take_rows_along(size_t array);

  /// Calls `body(offsets, extent)` on blocks of rows and columns, in parallel.
  template <typename Body>
  void for_each_block(ThreadPool& pool, const Body& body) const {
    const Extent block = block_extent();
    const int64_t grain = divide_up(2 * block_elements_, block.rows * block.columns);
    pool.parallel_ranges(block_count(block), grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t index = begin; index < end; ++index) {
        Extent extent = block;
        const Offsets offsets = locate(index, extent);
        body(offsets, extent);
      }
    });
  }

 private:
  Extent block_extent() const;
  int64_t block_count(Extent block) const;
  /// The first element of a block. Shrinks `extent` at the edges.
  Offsets locate(int64_t index, Extent& extent) const;

  std::array<Loop, Shape::kMaxRank + 1> loops_;  ///< Innermost first.
  size_t depth_ = 0;
  int64_t block_elements_;
};

}  // namespace octet
