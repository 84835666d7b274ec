#include "ops/common/shapes.h"

#include <algorithm>

#include "ops/common/checks.h"

namespace octet {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) invalid("the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) invalid("the size {} * {} overflows", a, b);
  return product;
}

Shape sub_shape(const Shape& shape, size_t begin, size_t end) {
  Shape result;
  for (size_t i = begin; i < std::min(end, shape.size()); ++i) result.push_back(shape[i]);
  return result;
}

Shape joined(const Shape& first, const Shape& second) {
  Shape result = first;
  for (const int64_t dim : second) result.push_back(dim);
  return result;
}

Shape filled_shape(size_t rank, int64_t value) {
  Shape shape;
  shape.resize(rank, value);
  return shape;
}

AxisSplit::AxisSplit(const Shape& shape, size_t axis)
    : outer(sub_shape(shape, 0, axis).elements()),
      length(shape[axis]),
      inner(sub_shape(shape, axis + 1).elements()) {}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& dim = result[result.size() - shorter.size() + i];
    if (dim == 1) dim = shorter[i];
    if (shorter[i] != 1 && shorter[i] != dim) {
      invalid("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

void require_broadcasts_to(const Shape& shape, const Shape& target) {
  if (broadcast_shapes(shape, target) != target) {
    invalid("the shape {} does not broadcast to {}", to_string(shape), to_string(target));
  }
}

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= shape[i];
  }
  return strides;
}

Shape broadcast_strides(const Shape& shape, const Shape& target) {
  Shape strides = dense_strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) strides[i] = 0;
  }
  return joined(filled_shape(target.size() - shape.size(), 0), strides);
}

bool next_index(Shape& index, const Shape& shape) {
  for (size_t i = shape.size(); i-- > 0;) {
    if (++index[i] < shape[i]) return true;
    index[i] = 0;
  }
  return false;
}

}  // namespace octet
