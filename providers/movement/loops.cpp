#include "providers/movement/loops.h"

#include <algorithm>
#include <utility>

namespace octet {
namespace {

/// A block's inputs and output fit the first-level cache, for routines that pass over it twice.
constexpr int64_t kBlockBytes = 16 << 10;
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

Shape memory_order(size_t rank, Layout layout) {
  Shape order;
  for (size_t axis = 0; axis < rank; ++axis) order.push_back(static_cast<int64_t>(axis));
  if (layout == Layout::ChannelsLast)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::optional<Shape> reshaped_strides(const Shape& from, const Shape& strides, const Shape& to) {
  Shape result = to;
  size_t axis = from.size();
  // The evenly spaced elements that the axes of `to` have yet to cover.
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t i = to.size(); i-- > 0;) {
    while (left % to[i] != 0) {
      if (from[--axis] == 1) continue;
      if (left == 1) stride = strides[axis];
      if (strides[axis] != stride * left) return std::nullopt;
      left *= from[axis];
    }
    result[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return result;
}

Shape broadcast_strides(const Shape& shape, const Shape& strides, size_t rank) {
  Shape result;
  result.resize(rank);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) result[rank - shape.size() + axis] = strides[axis];
  }
  return result;
}

Loops::Loops(const Shape& shape, std::span<const Shape> strides, size_t element_bytes)
    : block_elements_(kBlockBytes / static_cast<int64_t>(element_bytes)) {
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
  require_adjacent_columns(1);  // Routines write them.
}

void Loops::require_adjacent_columns(size_t arrays) {
  const auto steps = std::span(loops_[0].steps).first(arrays);
  if (loops_[0].count == 1 || std::ranges::count(steps, 1) == std::ssize(steps)) return;
  std::rotate(loops_.begin(), loops_.begin() + depth_, loops_.begin() + depth_ + 1);
  ++depth_;
}

void Loops::take_rows_along(size_t array) {
  for (size_t i = 2; i < depth_; ++i) {
    if (loops_[i].steps[array] == 1) std::swap(loops_[1], loops_[i]);
  }
}

Extent Loops::block_extent() const {
  const int64_t most_columns = block_elements_ / std::min(rows().count, kLeastBlockRows);
  const bool transposes = columns().steps[1] > 1;
  const int64_t width = std::min(columns().count, transposes ? most_columns : block_elements_);
  return {std::min(rows().count, block_elements_ / width), width};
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

}  // namespace octet
