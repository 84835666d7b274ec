#include "providers/movement/loops.h"

#include <utility>

namespace octet::fp32 {
namespace {

/// A block's inputs and output fit the first-level cache, for routines that pass over it twice.
constexpr int64_t kBlockElements = 4096;
/// A transpose then reads whole cache lines.
constexpr int64_t kLeastBlockRows = 16;

}  // namespace

Shape strides_of(const Shape& shape, Layout layout, int64_t pixel_stride) {
  const bool channels_last = layout == Layout::ChannelsLast;
  Shape strides = shape;
  int64_t stride = channels_last ? pixel_stride : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool innermost = channels_last && axis == 1;
    strides[axis] = innermost ? 1 : stride;
    if (!innermost) stride *= shape[axis];
  }
  return strides;
}

Shape broadcast_strides(const Shape& shape, const Shape& strides, size_t rank) {
  Shape result;
  result.resize(rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[rank - shape.size() + axis] = strides[axis];
  }
  return result;
}

Loops::Loops(const Shape& shape, std::span<const Shape> strides) {
  size_t count = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Loop loop{shape[axis]};
    for (size_t array = 0; array < strides.size(); ++array)
      loop.steps[array] = strides[array][axis];
    size_t place = count++;
    for (; place > 0 && loops_[place - 1].steps[0] > loop.steps[0]; --place) {
      loops_[place] = loops_[place - 1];
    }
    loops_[place] = loop;
  }
  const auto continues = [](const Loop& inner, const Loop& outer) {
    return std::equal(inner.steps.begin(), inner.steps.end(), outer.steps.begin(),
                      [&](int64_t step, int64_t next) { return step * inner.count == next; });
  };
  for (size_t i = 0; i < count; ++i) {
    const Loop loop = std::exchange(loops_[i], {});
    if (depth_ > 0 && continues(loops_[depth_ - 1], loop)) {
      loops_[depth_ - 1].count *= loop.count;
    } else {
      loops_[depth_++] = loop;
    }
  }
  // Routines write adjacent columns. Where the output has none, each row is one element.
  if (depth_ > 0 && depth_ < loops_.size() && loops_[0].steps[0] != 1) {
    std::rotate(loops_.begin(), loops_.begin() + depth_, loops_.begin() + depth_ + 1);
    ++depth_;
  }
}

void Loops::take_rows_along(size_t array) {
  for (size_t i = 2; i < depth_; ++i) {
    if (loops_[i].steps[array] == 1) std::swap(loops_[1], loops_[i]);
  }
}

Extent Loops::block_extent() const {
  const int64_t most_columns = kBlockElements / std::min(rows().count, kLeastBlockRows);
  const bool transposes = columns().steps[1] > 1;
  const int64_t width = std::min(columns().count, transposes ? most_columns : kBlockElements);
  return {std::min(rows().count, kBlockElements / width), width};
}

int64_t Loops::block_count(Extent block) const {
  int64_t count = divide_up(rows().count, block.rows) * divide_up(columns().count, block.columns);
  for (size_t i = 2; i < depth_; ++i) count *= loops_[i].count;
  return count;
}

Offsets Loops::locate(int64_t index, Extent& extent) const {
  Offsets offsets = {};
  const auto advance = [&](const Loop& loop, int64_t block) {
    const int64_t blocks = divide_up(loop.count, block);
    const int64_t first = index % blocks * block;
    index /= blocks;
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += first * loop.steps[i];
    return std::min(block, loop.count - first);
  };
  extent.columns = advance(columns(), extent.columns);
  extent.rows = advance(rows(), extent.rows);
  for (size_t i = 2; i < depth_; ++i) advance(loops_[i], 1);
  return offsets;
}

void copy_strided(const Routines& routines, ThreadPool& pool, const Shape& shape, const float* in,
                  const Shape& in_strides, float* out, const Shape& out_strides) {
  const Shape strides[] = {out_strides, in_strides};
  Loops loops(shape, strides);
  const Offsets across = loops.columns().steps;
  if (across[1] != 1) loops.take_rows_along(1);
  const Offsets down = loops.rows().steps;
  loops.for_each_block(pool, [&](const Offsets& at, Extent extent) {
    const Rows to{out + at[0], down[0]};
    const float* source = in + at[1];
    if (across[0] == 1 && across[1] == 1) return routines.copy({source, down[1]}, extent, to);
    if (across[0] == 1 && down[1] == 1) {
      return routines.transpose({source, across[1]}, {extent.columns, extent.rows}, to);
    }
    for (int64_t r = 0; r < extent.rows; ++r) {
      for (int64_t c = 0; c < extent.columns; ++c) {
        to.data[r * down[0] + c * across[0]] = source[r * down[1] + c * across[1]];
      }
    }
  });
}

}  // namespace octet::fp32
