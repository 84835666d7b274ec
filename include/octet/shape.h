#pragma once

#include <octet/export.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace octet {

/// The dimensions of a tensor, outermost first. Stored inline, so copying one never allocates.
/// Growing past `kMaxRank` throws.
class OCTET_API Shape {
 public:
  using value_type = int64_t;
  static constexpr size_t kMaxRank = 16;

  Shape() = default;
  Shape(std::span<const int64_t> dims);
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}
  Shape(const std::vector<int64_t>& dims) : Shape(std::span(dims)) {}

  size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  int64_t& operator[](size_t axis) { return dims_[axis]; }
  int64_t operator[](size_t axis) const { return dims_[axis]; }
  int64_t& back() { return dims_[rank_ - 1]; }
  int64_t back() const { return dims_[rank_ - 1]; }
  int64_t* begin() { return dims_.data(); }
  int64_t* end() { return dims_.data() + rank_; }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }

  void push_back(int64_t dim);
  void resize(size_t rank, int64_t dim = 0);

  /// The product of the dimensions: 1 for a scalar. Throws if one is negative or it overflows.
  int64_t elements() const;

  bool operator==(const Shape& other) const;

 private:
  std::array<int64_t, kMaxRank> dims_{};
  size_t rank_ = 0;
};

/// Such as "1x3x224x224"; "?" stands for a dynamic dimension and "scalar" for rank 0.
OCTET_API std::string to_string(const Shape& shape);

}  // namespace octet
