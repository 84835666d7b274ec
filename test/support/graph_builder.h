#pragma once

#include <random>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "runtime/tensor_values.h"

namespace octet::test {

/// Writes small graphs in a few lines. Values are named "v0", "v1" and so on.
class GraphBuilder {
 public:
  explicit GraphBuilder(int opset = 21) : opset_(opset) {}

  ValueId input(DataType type, const Shape& shape);
  ValueId constant(Tensor tensor);
  /// A type such as "com.microsoft.QGemm" selects that domain.
  ValueId node(const std::string& op_type, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> node_with_outputs(size_t outputs, const std::string& op_type,
                                         std::vector<ValueId> inputs, Attributes attributes = {});
  Graph finish(std::vector<ValueId> outputs) const;

 private:
  std::string next_name() const;

  int opset_;
  Graph graph_;
};

/// Uniform floats in [low, high).
Tensor random_floats(std::mt19937& random, const Shape& shape, float low = -1, float high = 1);

/// Uniform over the whole range of an 8-bit type.
Tensor random_bytes(std::mt19937& random, DataType type, const Shape& shape);

/// The largest absolute difference between elements; infinite if the types or shapes differ,
/// or if only one of a pair is NaN.
double max_difference(const Tensor& a, const Tensor& b);

}  // namespace octet::test
