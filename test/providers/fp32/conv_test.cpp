#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

/// Strides, dilations and pads for a random window, and an input shape that it fits.
Attributes random_window(std::mt19937& random, const Shape& kernel, Shape& input) {
  Ints strides, dilations, pads(2 * kernel.size());
  for (size_t i = 0; i < kernel.size(); ++i) {
    strides.push_back(one_of(random, {1, 1, 2, 2, 3}));
    dilations.push_back(one_of(random, {1, 1, 1, 2, 5}));
    pads[i] = pick(random, 0, 3);
    pads[i + kernel.size()] = pick(random, 0, 3);
    input.push_back((kernel[i] - 1) * dilations[i] +
                    pick(random, 1, i + 1 < kernel.size() ? 4 : 20));
  }
  return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
}

Shape joined(Shape front, const Shape& back) {
  for (const int64_t dim : back) front.push_back(dim);
  return front;
}

ValueId same_conv(Trial& t, ValueId x, int64_t in, int64_t out, int64_t side, int64_t groups = 1) {
  return t.node("Conv",
                {x, t.weights({out, in / groups, side, side}, -0.3f, 0.3f), t.weights({out})},
                {{"pads", Ints(4, side / 2)}, {"group", groups}});
}

TEST_CASE("dense and grouped convolutions match the reference") {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    CAPTURE(round);
    const int64_t groups = one_of(random, {1, 1, 1, 2, 6});
    const int64_t in = pick(random, 1, groups > 1 ? 5 : 15);
    const int64_t out = pick(random, 2, groups > 1 ? 19 : 100);
    Shape kernel{pick(random, 1, 4)};
    if (round % 4 != 0) kernel.push_back(one_of(random, {1, 1, 2, 4}));
    Shape input{pick(random, 1, 3), in * groups};
    Attributes attributes = random_window(random, kernel, input);
    attributes.set("group", groups);
    Trial t(random);
    std::vector inputs{t.either_layout(input), t.weights(joined({out * groups, in}, kernel))};
    if (round % 3 != 0) inputs.push_back(t.weights({out * groups}));
    t.check({t.node("Conv", inputs, attributes)}, "conv");
  }
}

TEST_CASE("convolutions that span several tasks and depth blocks match the reference") {
  std::mt19937 random(2);
  const auto check = [&](const Shape& input, int64_t out, int64_t side) {
    Trial t(random);
    t.check({same_conv(t, t.either_layout(input), input[1], out, side)}, "conv");
  };
  check({1, 1100, 3, 3}, 70, 1);
  check({1, 200, 4, 5}, 130, 3);
  check({1, 3, 3, 1300}, 8, 3);
  check({2, 5, 40, 50}, 20, 1);
  check({300, 4, 2, 2}, 9, 3);
}

TEST_CASE("long signals go by Winograd's method, with the LeakyRelu before them") {
  std::mt19937 random(11);
  for (int round = 0; round < 40; ++round) {
    CAPTURE(round);
    const int64_t taps = 3 + round % 10;
    const int64_t dilation = one_of(random, {1, 1, 2, 3, 7});
    // Large filters are transformed while running.
    const bool large = round % 13 == 2;
    const int64_t in = large ? 170 : one_of(random, {16, 19, 32, 17});
    const int64_t out = large ? 163 : one_of(random, {1, 16, 21, 70});
    const int64_t reach = (taps - 1) * dilation;
    const Ints pads{pick(random, 0, reach + 2), pick(random, 0, reach + 2)};
    const int64_t outputs =
        std::max<int64_t>(96, 24 * dilation) + pick(random, 0, round % 8 == 0 ? 700 : 13);
    const int64_t batch = pick(random, 1, 2);
    Trial t(random);
    ValueId x = t.channels_last({batch, in, outputs + reach - pads[0] - pads[1]});
    if (round % 2 == 0) x = t.node("LeakyRelu", {x}, {{"alpha", 0.1f}});
    ValueId y = t.node("Conv", {x, t.weights({out, in, taps}, -0.3f, 0.3f), t.weights({out})},
                       {{"dilations", Ints{dilation}}, {"pads", pads}});
    if (round % 3 == 0) y = t.node("Add", {y, t.channels_last({batch, out, outputs})});
    if (round % 4 != 0) y = t.node(round % 4 == 1 ? "Relu" : "Tanh", {y});
    // Tanh shrinks the outputs that the tolerance goes by.
    t.check({y}, "winograd", round % 4 < 2 ? 1e-5 : 5e-5);
    t.check_batch_independence(y);
  }
}

TEST_CASE("taps that a dilation puts in the padding are skipped rightly") {
  std::mt19937 random(2);
  for (int round = 0; round < 8; ++round) {
    CAPTURE(round);
    Trial t(random);
    const int64_t in = pick(random, 32, 35), out = one_of(random, {32, 35, 70});
    const int64_t dilation = pick(random, 9, 30), stride = 1 + round % 4 / 3;
    // Twice the padding leaves some outputs with no tap at all.
    const int64_t top = dilation * (round == 2 ? 2 : 1);
    const ValueId x = t.either_layout({1 + round % 2, in, 15 * stride, pick(random, 17, 19)});
    ValueId y = t.node("Conv", {x, t.weights({out, in, 3, 3}), t.weights({out})},
                       {{"dilations", Ints{dilation, 7}},
                        {"strides", Ints{stride, 1}},
                        {"pads", Ints{top, 7, dilation, 7}}});
    if (round % 2 == 0) y = t.node("Relu", {y});
    t.check({y}, "conv_zones");
  }
}

TEST_CASE("depthwise convolutions match the reference") {
  std::mt19937 random(3);
  for (int round = 0; round < 120; ++round) {
    CAPTURE(round);
    const int64_t channels = pick(random, 2, 50);
    Shape kernel{one_of(random, {3, 3, 5, 7, 2})};
    if (round % 5 != 0) kernel = {pick(random, 1, 3), kernel[0]};
    Shape input{pick(random, 1, 2), channels};
    Attributes attributes = random_window(random, kernel, input);
    input.back() += pick(random, 0, 20);
    attributes.set("group", channels);
    Trial t(random);
    const ValueId weights = t.weights(joined({channels, 1}, kernel));
    t.check({t.node("Conv", {t.either_layout(input), weights, t.weights({channels})}, attributes)},
            "depthwise");
  }
}

TEST_CASE("a 1x1 convolution and the depthwise one after it go through a large map together") {
  std::mt19937 random(3);
  for (int round = 0; round < 4; ++round) {
    CAPTURE(round);
    Trial t(random);
    const int64_t channels = pick(random, 41, 50), side = round == 3 ? 2 : 3,
                  stride = 1 + round % 2;
    const Shape input{round == 2 ? 2 : 1, 2, 81, 80};
    ValueId x = same_conv(t, t.channels_last(input), 2, channels, 1);
    if (round > 0) x = t.node(round == 1 ? "Relu" : "Tanh", {x});
    x = t.node("Conv", {x, t.weights({channels, 1, side, side}), t.weights({channels})},
               {{"group", channels},
                {"strides", Ints{round == 3 ? 3 : stride, stride}},
                {"pads", Ints{round == 1 ? 4 : 1, 1, 1, 1}}});
    if (round == 0) x = t.node("Add", {x, t.channels_last({1, channels, 81, 80})});
    t.check({x}, "conv_depthwise");
  }
}

TEST_CASE("Winograd convolutions match the reference") {
  std::mt19937 random(4);
  for (int round = 0; round < 12; ++round) {
    CAPTURE(round);
    const int64_t groups = round % 4 == 0 ? 2 : 1;
    const int64_t in = pick(random, 16, 40);
    const int64_t out = pick(random, 1, 80);
    const Ints pads{pick(random, 0, 2), pick(random, 0, 2), pick(random, 0, 2), pick(random, 0, 2)};
    Trial t(random);
    const ValueId x = t.either_layout(
        {pick(random, 1, 2), in * groups, pick(random, 16, 19), pick(random, 16, 22)});
    t.check({t.node("Conv", {x, t.weights({out * groups, in, 3, 3})},
                    {{"pads", pads}, {"group", groups}})},
            "winograd");
  }
}

TEST_CASE("Winograd gives the same bits when it transforms large filters at each run") {
  std::mt19937 random(13);
  Trial t(random);
  // One image has few enough tiles for that, and the two together have not.
  const ValueId y = same_conv(t, t.plain({2, 170, 13, 13}), 170, 185, 3);
  t.check({y}, "winograd");
  t.check_batch_independence(y);
}

TEST_CASE("each kind of convolution fuses a bias, a residual and an activation") {
  std::mt19937 random(5);
  const Shape shape{2, 19, 13, 14};
  struct Kind {
    const char* kernel;
    int64_t side;
    int64_t groups;
  };
  for (const Kind kind : {Kind{"conv", 1, 1}, {"winograd", 3, 1}, {"depthwise", 3, 19}}) {
    for (const std::string activation : {"Relu", "HardSwish", "PRelu"}) {
      INFO(std::string(kind.kernel), " ", activation);
      Trial t(random);
      ValueId y = same_conv(t, t.channels_last(shape), 19, 19, kind.side, kind.groups);
      y = t.node("Add", {y, t.weights({19, 1, 1})});
      std::vector inputs{t.node("Add", {t.either_layout(shape), y})};
      if (activation == "PRelu") inputs.push_back(t.weights({19, 1, 1}));
      t.check({t.node(activation, inputs)}, kind.kernel);
    }
  }
}

TEST_CASE("a value with another use is not fused away") {
  std::mt19937 random(6);
  Trial t(random);
  const ValueId y = same_conv(t, t.plain({1, 3, 5, 5}), 3, 8, 3);
  t.check({t.node("Relu", {y}), y}, "conv activation");
}

TEST_CASE("a convolution applies a squeeze-excite gate as it reads") {
  std::mt19937 random(7);
  Trial t(random);
  const ValueId gated = t.node("Mul", {t.plain({3, 21, 1, 1}), t.channels_last({3, 21, 5, 6})});
  t.check({same_conv(t, gated, 21, 10, 1)}, "conv");
}

TEST_CASE("a convolution reads through Concat, BatchNormalization and Relu, and pads after them") {
  std::mt19937 random(8);
  Trial t(random);
  const ValueId all = t.node("Concat", {t.channels_last({2, 5, 6, 7}), t.plain({2, 18, 6, 7})},
                             {{"axis", int64_t{1}}});
  t.check({same_conv(t, t.node("Relu", {t.batch_norm(all, 23)}), 23, 9, 3)}, "conv");
}

TEST_CASE("convolutions write into a Concat and read from a Split in place") {
  std::mt19937 random(9);
  Trial t(random);
  const ValueId x = same_conv(t, t.plain({2, 3, 14, 15}), 3, 45, 1);
  const auto parts =
      t.node_with_outputs(3, "Split", {x, t.list({17, 19, 9})}, {{"axis", int64_t{1}}});
  const ValueId all =
      t.node("Concat",
             {same_conv(t, parts[0], 17, 7, 3), same_conv(t, parts[1], 19, 19, 3, 19),
              same_conv(t, parts[2], 9, 33, 1)},
             {{"axis", int64_t{1}}});
  t.check({all}, "conv in_place winograd depthwise conv in_place");
}

TEST_CASE("a network gives an image the same bits in any batch") {
  std::mt19937 random(10);
  Trial t(random);
  ValueId x = t.node("Relu", {same_conv(t, t.plain({5, 3, 14, 18}), 3, 24, 3)});
  x = t.node("HardSwish", {same_conv(t, same_conv(t, x, 24, 40, 3), 40, 40, 5, 40)});
  x = t.node("Mul", {x, t.node("Sigmoid", {t.node("GlobalAveragePool", {x})})});
  x = t.node("Flatten", {t.node("GlobalAveragePool", {same_conv(t, x, 40, 600, 1)})});
  t.check_batch_independence(
      t.node("Softmax", {t.node("Gemm", {x, t.weights({600, 70}, -0.01f, 0.01f)})}));
}

TEST_CASE("convolutions over three axes match the reference") {
  std::mt19937 random(11);
  for (int round = 0; round < 30; ++round) {
    CAPTURE(round);
    const int64_t groups = one_of(random, {1, 1, 4});
    const int64_t in = pick(random, 1, 5);
    const int64_t side = one_of(random, {1, 3});
    const Shape kernel{pick(random, 1, 3), side, side};
    Shape input{pick(random, 1, 2), in * groups};
    Attributes attributes = random_window(random, kernel, input);
    if (round % 3 == 0) attributes = {};
    attributes.set("group", groups);
    Trial t(random);
    const ValueId weights = t.weights(joined({pick(random, 1, 9) * groups, in}, kernel));
    t.check({t.node("Conv", {t.either_layout(input), weights}, attributes)}, "conv");
  }
}

TEST_CASE("a convolution takes weights or a bias that vary from run to run") {
  std::mt19937 random(12);
  for (const int64_t groups : {1, 2, 20}) {
    for (const bool constant_weights : {false, true}) {
      Trial t(random);
      const Shape shape{groups == 1 ? 70 : 20, 20 / groups, 3, 3};
      const ValueId y =
          t.node("Conv",
                 {t.either_layout({2, 20, 6, 7}),
                  constant_weights ? t.weights(shape) : t.plain(shape), t.plain({shape[0]})},
                 {{"group", groups}});
      t.check({t.node("Relu", {t.node("Add", {y, t.plain({2, shape[0], 4, 5})})})}, "conv");
    }
  }
}

}  // namespace
}  // namespace octet::test
