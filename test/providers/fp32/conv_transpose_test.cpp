#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("transposed convolutions match the reference") {
  std::mt19937 random(1);
  for (int round = 0; round < 80; ++round) {
    CAPTURE(round);
    const int64_t groups = one_of(random, {1, 1, 2, 19});
    const int64_t in = groups > 2 ? 1 : pick(random, 1, 6);
    const int64_t out = groups > 2 ? one_of(random, {1, 1, 2}) : pick(random, 1, 35);
    const int axes = round % 4 == 0 ? 1 : 2;
    Shape input{pick(random, 1, 2), in * groups};
    Shape filters{in * groups, out};
    Ints strides, dilations, extra, pads(2 * axes);
    for (int i = 0; i < axes; ++i) {
      input.push_back(pick(random, 1, 6));
      filters.push_back(pick(random, 1, 4));
      strides.push_back(pick(random, 1, 3));
      dilations.push_back(one_of(random, {1, 1, 3}));
      extra.push_back(pick(random, 0, strides[i] - 1));
      pads[i] = pick(random, 0, filters.back() - 1);
      pads[i + axes] = pick(random, 0, filters.back() - 1 - pads[i] + input.back() - 1);
    }
    Trial t(random);
    std::vector inputs{t.either_layout(input), t.weights(filters)};
    if (round % 3 != 0) inputs.push_back(t.weights({out * groups}));
    const ValueId y = t.node("ConvTranspose", inputs,
                             {{"group", groups},
                              {"strides", strides},
                              {"dilations", dilations},
                              {"output_padding", extra},
                              {"pads", pads}});
    t.check({round % 2 == 0 ? y : t.node("Tanh", {y})}, "conv_transpose");
  }
}

TEST_CASE("transposed convolutions whose taps tile the output match the reference") {
  std::mt19937 random(3);
  for (int round = 0; round < 12; ++round) {
    CAPTURE(round);
    const int64_t in = pick(random, 1, 20), out = one_of(random, {16, 21, 70});
    const int64_t rows = pick(random, 1, 3), columns = pick(random, 1, 3);
    const Shape input{2, in, pick(random, 1, 3), pick(random, 24, round % 4 == 0 ? 200 : 30)};
    Trial t(random);
    ValueId y =
        t.node("ConvTranspose",
               {t.either_layout(input), t.weights({in, out, rows, columns}), t.weights({out})},
               {{"strides", Ints{rows, columns}}});
    if (round % 2 == 0)
      y = t.node("Add", {y, t.channels_last({2, out, input[2] * rows, input[3] * columns})});
    t.check({t.node(round % 3 == 0 ? "HardSwish" : "Relu", {y})}, "conv_transpose");
  }
}

TEST_CASE("a transposed convolution reaches back across its bands") {
  std::mt19937 random(2);
  Trial t(random);
  const ValueId y = t.node("ConvTranspose", {t.plain({2, 2, 21, 12}), t.weights({2, 20, 5, 4})},
                           {{"strides", Ints{2, 1}}, {"pads", Ints{3, 1, 0, 1}}});
  t.check({t.node("Relu", {t.node("Add", {y, t.plain({2, 20, 42, 13})})})}, "conv_transpose");
}

}  // namespace
}  // namespace octet::test
