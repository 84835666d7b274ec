#pragma once

// Reading and writing tensors of any type through one wide type, so that a reference kernel is
// written and compiled once rather than for every element type.

#include <octet/tensor.h>

#include <cstdint>

namespace octet {

/// Converts `count` elements, `step` apart from `first`, to `Wide`: double, int64_t or uint64_t,
/// or float where that is wide enough.
template <typename Wide>
void read_run(const Tensor& tensor, int64_t first, int64_t step, int64_t count, Wide* values);

/// Writes `count` adjacent elements as Cast does: integers wrap, and a float stored as an integer
/// is truncated and saturates, with NaN as 0.
template <typename Wide>
void write_run(Tensor& tensor, int64_t first, int64_t count, const Wide* values);

/// A tensor's elements as `Wide`. Indices are not checked.
template <typename Wide>
class Reader {
 public:
  explicit Reader(const Tensor& tensor) : tensor_(tensor) {}

  Wide operator[](int64_t i) const {
    if constexpr (std::is_same_v<Wide, double>) {
      if (tensor_.type() == DataType::Float32) return static_cast<const float*>(tensor_.data())[i];
    }
    Wide value;
    read_run(tensor_, i, 1, 1, &value);
    return value;
  }

 private:
  const Tensor& tensor_;
};

using Reals = Reader<double>;
using Integers = Reader<int64_t>;

/// Sets element `i` to a double, int64_t or uint64_t.
template <typename Wide>
void store(Tensor& tensor, int64_t i, Wide value) {
  if (std::is_same_v<Wide, double> && tensor.type() == DataType::Float32) {
    static_cast<float*>(tensor.data())[i] = static_cast<float>(value);
  } else {
    write_run(tensor, i, 1, &value);
  }
}

/// Calls `function` with a zero of the wide type that holds every value of `type`.
template <typename Function>
void with_wide_type(DataType type, Function&& function) {
  switch (type) {
    case DataType::Float16:
    case DataType::BFloat16:
    case DataType::Float32:
    case DataType::Float64: return function(double{});
    case DataType::UInt64: return function(uint64_t{});
    default: return function(int64_t{});
  }
}

/// How many elements kernels widen at a time, on the stack.
constexpr int64_t kChunk = 256;

inline int64_t count_of(const Tensor& tensor) { return static_cast<int64_t>(tensor.size()); }

/// The address of element `i`.
inline const std::byte* address_of(const Tensor& tensor, int64_t i = 0) {
  return static_cast<const std::byte*>(tensor.data()) +
         i * static_cast<int64_t>(element_size(tensor.type()));
}
inline std::byte* address_of(Tensor& tensor, int64_t i = 0) {
  return static_cast<std::byte*>(tensor.data()) +
         i * static_cast<int64_t>(element_size(tensor.type()));
}

/// Writes every element of `from` to `to`, which has as many, converting as Cast does.
void convert_elements(const Tensor& from, Tensor& to);

/// Sets every element, converting as Cast does.
void fill_elements(Tensor& tensor, double value);

/// `read_run` into `room`, except that adjacent floats are given where they lie.
template <typename Wide>
const Wide* run_of(const Tensor& x, int64_t first, int64_t step, int64_t count, Wide* room) {
  if (std::is_same_v<Wide, float> && x.type() == DataType::Float32 && step == 1) {
    return static_cast<const Wide*>(x.data()) + first;
  }
  read_run(x, first, step, count, room);
  return room;
}

}  // namespace octet
