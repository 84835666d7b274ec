#pragma once

// Nested loops over several strided arrays, under broadcasting and rearranging operators.

#include <array>

#include "providers/fp32/offers.h"

namespace octet::fp32 {

/// Elements between neighbours along each axis. `pixel_stride` counts only under `ChannelsLast`.
Shape strides_of(const Shape& shape, Layout layout, int64_t pixel_stride);
inline Shape strides_of(const Shape& shape, Layout layout = Layout::Plain) {
  return strides_of(shape, layout, shape.size() > 1 ? shape[1] : 1);
}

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
  Loops(const Shape& shape, std::span<const Shape> strides);

  /// The two innermost loops, which routines take as rows and columns.
  const Loop& rows() const { return loops_[1]; }
  const Loop& columns() const { return loops_[0]; }

  /// Makes the rows run along adjacent elements of an array, if any outer loop does.
  void take_rows_along(size_t array);

  /// Calls `body(offsets, extent)` on blocks of rows and columns, in parallel.
  template <typename Body>
  void for_each_block(ThreadPool& pool, const Body& body) const {
    const Extent block = block_extent();
    const int64_t grain = grain_rows(block.rows * block.columns);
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

  std::array<Loop, Shape::kMaxRank> loops_;  ///< Innermost first.
  size_t depth_ = 0;
};

/// Copies an array of this shape between any two arrangements.
void copy_strided(const Routines& routines, ThreadPool& pool, const Shape& shape, const float* in,
                  const Shape& in_strides, float* out, const Shape& out_strides);

}  // namespace octet::fp32
