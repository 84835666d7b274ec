#pragma once

// Arithmetic on shapes and strides.

#include <octet/shape.h>

namespace octet {

/// Arithmetic on sizes that come from a model. Throws on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

/// Rounds up, for `a >= 0` and `b > 0`.
constexpr int64_t ceil_divide(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

/// Dimensions [begin, end), where `end` may be past the last.
Shape sub_shape(const Shape& shape, size_t begin, size_t end = Shape::kMaxRank);
Shape joined(const Shape& first, const Shape& second);
Shape filled_shape(size_t rank, int64_t value);

/// A tensor seen as [outer, length, inner], where the middle is one axis.
struct AxisSplit {
  AxisSplit(const Shape& shape, size_t axis);

  /// Of the `outer * inner` lines along the axis, where line `i` starts. Its stride is `inner`.
  int64_t line_start(int64_t i) const { return i / inner * length * inner + i % inner; }
  int64_t lines() const { return outer * inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// NumPy's broadcasting. Throws if the shapes do not fit together.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Throws unless `shape` broadcasts to `target` without enlarging it.
void require_broadcasts_to(const Shape& shape, const Shape& target);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);

/// The strides that read a dense tensor of `shape` as if it were broadcast to `target`.
Shape broadcast_strides(const Shape& shape, const Shape& target);

/// Steps `index` through `shape` in row-major order. After the last, returns false with all zeros.
bool next_index(Shape& index, const Shape& shape);

}  // namespace octet
