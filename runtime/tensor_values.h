#pragma once

// Shorthands between tensors and plain numbers, for scales, axes and other small constants.

#include <octet/tensor.h>

#include <algorithm>
#include <vector>

namespace octet {

/// A new tensor that holds a copy of `values`, which must fill `shape`.
template <typename T>
Tensor make_tensor(const Shape& shape, const std::vector<T>& values) {
  Tensor tensor = Tensor(kDataTypeOf<T>, {static_cast<int64_t>(values.size())}).reshaped(shape);
  std::copy(values.begin(), values.end(), tensor.values<T>().begin());
  return tensor;
}

template <typename T>
Tensor make_scalar(T value) {
  return make_tensor<T>({}, {value});
}

/// Element `index` of a tensor of any type. Throws if there is no such element.
double number_at(const Tensor& tensor, size_t index = 0);

/// Every element of a tensor of any type.
std::vector<float> to_floats(const Tensor& tensor);

}  // namespace octet
