#include <octet/shape.h>

#include <algorithm>

#include "runtime/fail.h"

namespace octet {

// Leaves room to multiply by an element size and to add padding without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;

Shape::Shape(std::span<const int64_t> dims) {
  resize(dims.size());
  std::copy(dims.begin(), dims.end(), dims_.begin());
}

void Shape::push_back(int64_t dim) { resize(rank_ + 1, dim); }

void Shape::resize(size_t rank, int64_t dim) {
  if (rank > kMaxRank) {
    fail(ErrorCode::LimitExceeded, "{} dimensions are more than the limit of {}", rank, kMaxRank);
  }
  for (size_t axis = rank_; axis < rank; ++axis) dims_[axis] = dim;
  rank_ = rank;
}

int64_t Shape::elements() const {
  int64_t product = 1;
  bool has_zero = false;
  for (const int64_t dim : *this) {
    if (dim < 0) {
      fail(ErrorCode::InvalidArgument, "shape {} has a negative dimension", to_string(*this));
    }
    has_zero |= dim == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(dim, 1), &product) ||
        product > kMaxElements) {
      fail(ErrorCode::LimitExceeded, "shape {} has too many elements", to_string(*this));
    }
  }
  return has_zero ? 0 : product;
}

bool Shape::operator==(const Shape& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

std::string to_string(const Shape& shape) {
  if (shape.empty()) return "scalar";
  std::string text;
  for (const int64_t dim : shape) {
    if (!text.empty()) text += 'x';
    text += dim == -1 ? "?" : std::to_string(dim);
  }
  return text;
}

}  // namespace octet
