#pragma once

// Running one operator on tensors that are written as text.

#include <string>
#include <vector>

#include "ops/op.h"

namespace octet::test {

/// Reads "float32 2x2: 1 2 3 4" or "int64: 7", a scalar. One value fills the whole tensor, and
/// none leaves it zero. The empty text is an omitted input.
Tensor parse_tensor(const std::string& text);

/// The notation of `parse_tensor`, with floats to five digits.
std::string format_tensor(const Tensor& tensor);

struct Call {
  /// Such as "Softmax", "Softmax-11" for an older opset, or "com.microsoft.QuantizeLinear".
  std::string op;
  std::vector<std::string> inputs;
  Attributes attributes = {};
  size_t outputs = 1;

  Node node() const;
  std::vector<Tensor> tensors() const;
};

/// The call's outputs, joined by "; ", or "error: " and the message.
std::string result_of(const Call& call);

struct Example {
  Call call;
  std::string expected;
};

/// Calls whose results follow from the specification, at least one for each kind of kernel.
const std::vector<Example>& examples();

/// The part of `examples` that has a file of its own.
std::vector<Example> layer_examples();

}  // namespace octet::test
