#pragma once

// Builds random quantized graphs, and holds the int8 provider to the reference one on them.

#include <random>
#include <string>

#include "test/support/graph_builder.h"

namespace octet::test {

struct Scale {
  float scale = 1;
  int zero_point = 0;
  DataType type = DataType::UInt8;
};

struct Expect {
  /// Part of the name of a kernel that every instruction set must use.
  std::string kernel = {};
  /// In steps for integer outputs, and as a share of the largest element for float ones.
  double tolerance = 0;
  /// How many steps compute anything, if that is to be checked.
  int steps = -1;
  /// The share of an output's bytes that may differ at all, and a few more.
  double differing = 1;
  /// Whether AMX and i8mm must use their tiles, in place of `kernel`.
  bool on_matrix_unit = false;
};

/// Scales that are powers of two make the reference's float arithmetic exact, ties included.
class Trial : public GraphBuilder {
 public:
  explicit Trial(unsigned seed) : random(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }
  /// A random zero point, which is often at an end of the range.
  Scale scale(float size, DataType type = DataType::UInt8);

  ValueId feed(Tensor tensor);
  ValueId quantize(ValueId real, const Scale& scale);
  ValueId dequantize(ValueId bytes, const Scale& scale);
  ValueId round_trip(ValueId real, const Scale& scale) {
    return dequantize(quantize(real, scale), scale);
  }
  /// A random input, dequantized.
  ValueId activation(const Shape& shape, const Scale& scale);
  /// The same, but channels-last in memory, as after a convolution.
  ValueId image(const Shape& shape, const Scale& scale);
  /// Dequantized weights with one scale for each index of `axis`.
  ValueId weights(Tensor bytes, const std::vector<float>& scales, int64_t axis,
                  bool zero_points = false);
  ValueId integers(const std::vector<int64_t>& values);

  /// On every instruction set and with 1 and 3 threads: all steps are int8, the results are the
  /// same bytes and match the reference's, and no kernel strays from its buffers.
  void check(const std::vector<ValueId>& outputs, const Expect& expect = {});

  std::mt19937 random;

 private:
  std::vector<Tensor> feeds_;
};

}  // namespace octet::test
