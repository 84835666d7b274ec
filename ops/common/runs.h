#pragma once

// Walking strided tensors a run at a time, so that kernels do no index arithmetic per element.

#include <octet/tensor.h>

#include <array>
#include <cstring>

namespace octet {

/// Visits a shape in row-major order, with an offset for each of up to four lists of strides.
/// Axes that are adjacent under every list are merged, which makes runs as long as they can be.
///
///     for (Runs run(shape, {a_strides, b_strides}); run; run.next()) ...
class Runs {
 public:
  static constexpr size_t kMaxOperands = 4;

  /// No run is longer than `longest`.
  Runs(const Shape& shape, std::initializer_list<Shape> strides, int64_t longest = INT64_MAX);

  explicit operator bool() const { return position_ < elements_; }
  void next();
  /// Begins again, once every run has been visited.
  void restart() { position_ = 0; }

  int64_t length() const { return length_; }
  /// The row-major index of the run's first element.
  int64_t position() const { return position_; }
  int64_t offset(size_t operand) const { return offsets_[operand] + column_ * step(operand); }
  /// The distance between the run's elements.
  int64_t step(size_t operand) const { return strides_[0][operand]; }

 private:
  using PerOperand = std::array<int64_t, kMaxOperands>;

  Shape sizes_;  ///< Innermost first, like `strides_` and `index_`.
  std::array<PerOperand, Shape::kMaxRank> strides_{};
  Shape index_;
  PerOperand offsets_{};
  int64_t elements_;
  int64_t longest_;
  int64_t position_ = 0;
  int64_t column_ = 0;
  int64_t length_ = 0;
};

/// Copies a block of `shape` between strided arrays of elements of `size` bytes: 1, 2, 4 or 8.
/// Strides are in elements; those of the source may be zero or negative.
void copy_block(const Shape& shape, size_t size, const std::byte* from, const Shape& from_strides,
                std::byte* to, const Shape& to_strides);

/// Fills `to`, seen as a dense array of `shape`, from the elements of `from` at `offset` onward.
void copy_view(const Tensor& from, int64_t offset, const Shape& shape, const Shape& strides,
               Tensor& to);

/// `copy_elements` for use in a loop, where most runs may be a single element.
class ElementCopier {
 public:
  ElementCopier(const Tensor& from, Tensor& to)
      : from_(static_cast<const std::byte*>(from.data())),
        to_(static_cast<std::byte*>(to.data())),
        size_(element_size(to.type())) {}

  void operator()(int64_t from_index, int64_t to_index, int64_t count = 1) const {
    const std::byte* source = from_ + from_index * size_;
    std::byte* target = to_ + to_index * size_;
    // A constant size makes the copy one instruction.
    switch (count * size_) {
      case 0: break;
      case 1: *target = *source; break;
      case 4: std::memcpy(target, source, 4); break;
      case 8: std::memcpy(target, source, 8); break;
      default: std::memcpy(target, source, count * size_);
    }
  }

 private:
  const std::byte* from_;
  std::byte* to_;
  size_t size_;
};

/// Copies `count` adjacent elements between tensors of one type.
void copy_elements(const Tensor& from, int64_t from_index, Tensor& to, int64_t to_index,
                   int64_t count = 1);

}  // namespace octet
