#pragma once

#include <random>
#include <string>
#include <vector>

#include "test/support/graph_builder.h"

namespace octet::test {

using Ints = std::vector<int64_t>;

/// A small graph with its inputs, to be run on the fp32 provider and on the reference kernels.
class Trial : public GraphBuilder {
 public:
  explicit Trial(std::mt19937& random, int opset = 21) : GraphBuilder(opset), random_(random) {}

  ValueId feed(const Tensor& tensor);
  ValueId plain(const Shape& shape, float low = -1, float high = 1);
  /// An input of this shape that lies in memory channels-last.
  ValueId channels_last(const Shape& shape);
  /// One of the two, at random.
  ValueId either_layout(const Shape& shape);

  ValueId weights(const Shape& shape, float low = -1, float high = 1);
  ValueId scalar(float value);
  ValueId list(const Ints& values);
  ValueId batch_norm(ValueId x, int64_t channels);

  /// Checks on every instruction set that the outputs match the reference kernels' to `tolerance`
  /// of their range, that threads change no bit, and that the fp32 steps are `kernels`: names
  /// without the instruction set, separated by spaces. Inputs and outputs end at guard pages.
  void check(const std::vector<ValueId>& outputs, const std::string& kernels,
             double tolerance = 1e-5) const;

  /// Checks that each entry of a batch gives the same bits alone.
  void check_batch_independence(ValueId output) const;

 private:
  /// As part of a quantized model, the graph must give equal numbers everywhere.
  void check_same_on_every_isa(const std::vector<ValueId>& outputs) const;

  std::mt19937& random_;
  std::vector<Tensor> feeds_;
};

/// Uniform in [low, high].
int64_t pick(std::mt19937& random, int64_t low, int64_t high);
int64_t one_of(std::mt19937& random, const Ints& choices);

}  // namespace octet::test
