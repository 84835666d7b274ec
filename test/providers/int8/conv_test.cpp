#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <functional>

#include "ops/common/shapes.h"
#include "providers/int8/gate.h"
#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

using Integers = std::vector<int64_t>;

struct Conv {
  Shape input;
  Shape filter;
  int64_t groups = 1;
  Attributes attributes = {};
  bool zero_points = false;
  DataType weight_type = DataType::Int8;
  bool pads_with_zeros = false;  ///< The input's zero point is its lowest byte, as after a Relu.

  /// A power of two near the spread of the sums, over 64.
  float output_step() const {
    const auto depth = static_cast<double>(filter.elements()) / static_cast<double>(filter[0]);
    return std::exp2(static_cast<float>(std::round(std::log2(depth) / 2))) / 64;
  }

  ValueId add_to(Trial& trial, DataType input_type = DataType::UInt8) const {
    Scale in = trial.scale(1.0F / 64, input_type);
    if (pads_with_zeros) in.zero_point = input_type == DataType::Int8 ? -128 : 0;
    const bool per_channel = trial.between(0, 3) > 0;
    std::vector<float> scales(per_channel ? filter[0] : 1);
    for (float& scale : scales) scale = trial.one_of({1.0F / 128, 1.0F / 256});
    std::vector<int32_t> bias(filter[0]);
    for (int32_t& value : bias) value = trial.between(-5000, 5000);
    std::vector<float> bias_scales = scales;
    for (float& scale : bias_scales) scale *= in.scale;
    const ValueId real_bias =
        trial.node("DequantizeLinear",
                   {trial.constant(make_tensor({filter[0]}, bias)),
                    trial.constant(make_tensor({std::ssize(scales)}, bias_scales))},
                   {{"axis", int64_t{0}}});
    Attributes all = attributes;
    all.set("group", groups);
    const ValueId weights =
        trial.weights(random_bytes(trial.random, weight_type, filter), scales, 0, zero_points);
    return trial.node("Conv", {trial.activation(input, in), weights, real_bias}, all);
  }
};

Conv random_window(Trial& trial, int64_t groups, int64_t inputs, int64_t outputs) {
  const int64_t rank = trial.one_of({2, 2, 2, 1});
  Conv conv{{trial.between(1, 2), groups * inputs}, {groups * outputs, inputs}, groups};
  Integers strides, dilations, pads(2 * rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    conv.filter.push_back(trial.one_of({1, 1, 2, 3, 3, 3, 5, 7}));
    strides.push_back(trial.one_of({1, 1, 2, 3}));
    dilations.push_back(trial.one_of({1, 1, 1, 2}));
    const int64_t reach = (conv.filter.back() - 1) * dilations.back() + 1;
    pads[axis] = trial.one_of<int64_t>({0, reach / 2, reach});
    pads[axis + rank] = trial.one_of<int64_t>({0, reach / 2});
    conv.input.push_back(std::max<int64_t>(reach - pads[axis], 1) + trial.between(0, 8));
  }
  conv.attributes = {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  conv.zero_points = trial.between(0, 4) == 0;
  conv.weight_type = trial.one_of({DataType::Int8, DataType::Int8, DataType::UInt8});
  return conv;
}

void check_requantized(Trial& trial, const Conv& conv, const std::string& kernel,
                       bool on_matrix_unit = false) {
  const DataType type = trial.one_of({DataType::UInt8, DataType::UInt8, DataType::Int8});
  ValueId sums = conv.add_to(trial, type);
  if (trial.between(0, 2) == 0) sums = trial.node("Relu", {sums});
  const bool floats = trial.between(0, 3) == 0;
  trial.check({floats ? sums : trial.quantize(sums, trial.scale(conv.output_step(), type))},
              {.kernel = kernel, .on_matrix_unit = on_matrix_unit});
}

const Attributes kSamePadding = {{"pads", Integers{1, 1, 1, 1}}};

}  // namespace

TEST_CASE("dense convolutions are exact") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    check_requantized(trial, random_window(trial, 1, trial.between(1, 21), trial.between(1, 80)),
                      "");
  }
}

TEST_CASE("convolutions deep enough for a matrix unit are exact") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int inputs = trial.one_of({trial.between(56, 140), 64, 96, 128});
    Conv conv = random_window(trial, 1, inputs, trial.between(1, 80));
    conv.input[2] += 22;  // Eight outputs at any stride.
    check_requantized(trial, conv, "", true);
  }
}

TEST_CASE("grouped convolutions are exact") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t inputs = trial.one_of({1, 2, 3, 4, 4, 8, 8, 16, 32});
    const int64_t outputs =
        trial.one_of<int64_t>({inputs, inputs, inputs, 2 * inputs, 5}) + (inputs == 1);
    check_requantized(trial, random_window(trial, trial.one_of({2, 3, 8, 16}), inputs, outputs),
                      "grouped");
  }
}

TEST_CASE("depthwise convolutions are exact") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int channels = trial.one_of({trial.between(2, 40), trial.between(2, 150), 16, 32, 64});
    check_requantized(trial, random_window(trial, channels, 1, 1), "depthwise");
  }
}

TEST_CASE("square depthwise filters are exact") {
  for (unsigned seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t channels = trial.one_of({trial.between(2, 33), trial.between(34, 130), 64});
    const int64_t side = 3 + seed % 4 / 2 * 2 + seed % 4 / 3 * 2, stride = 1 + (seed % 4 == 1);
    const auto pad = [&] { return trial.one_of<int64_t>({0, side / 2, side / 2, side}); };
    const Conv conv{
        {1, channels, side + trial.between(0, 9), side + trial.between(0, 12)},
        {channels, 1, side, side},
        channels,
        {{"strides", Integers{stride, stride}}, {"pads", Integers{pad(), pad(), pad(), pad()}}}};
    check_requantized(trial, conv, "depthwise");
  }
}

TEST_CASE("Winograd convolutions are exact") {
  for (unsigned seed = 0; seed < 9; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    // Whole vectors of channels are read in place. Few tiles have their weights made on each run.
    const int64_t inputs = seed % 3 == 0 ? trial.one_of({93, 127, 122}) : trial.one_of({96, 128});
    const int64_t batch = seed % 2 == 0 ? 2 : 1, height = seed % 4 == 1 ? 32 : 16;
    const Integers pads{trial.between(0, 2), trial.between(0, 2), trial.between(0, 1), 1};
    const Conv conv{{batch, inputs, height + 2 - pads[0] - pads[2] - trial.between(0, 1),
                     17 - pads[1] - (batch == 2 ? trial.between(0, 1) : 0)},
                    {trial.between(60, 80), inputs, 3, 3},
                    1,
                    {{"pads", pads}}};
    check_requantized(trial, conv, "winograd", true);
  }
}

TEST_CASE("3x3 convolutions are exact on maps of every size") {
  for (unsigned seed = 0; seed < 14; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t inputs = trial.one_of({64, 96, 100}), stride = 1 + (seed % 4 == 3);
    const Conv conv{{1 + seed % 3 / 2, inputs, 3 + seed, trial.between(5, 15)},
                    {trial.one_of({32, 48, 64, 70}), inputs, 3, 3},
                    1,
                    {{"strides", Integers{stride, stride}}, {"pads", Integers{1, 1, 1, 1}}}};
    check_requantized(trial, conv, "");
  }
}

TEST_CASE("convolutions of small maps that leave out their borders are exact") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t inputs = trial.one_of({96, 100, 98}), stride = 1 + (seed % 4 == 3);
    const int64_t rows = trial.one_of({3, 3, 5, 1}), columns = trial.one_of({3, 3, 5});
    const int64_t dilation = 1 + (seed % 6 == 5), top = rows / 2 * dilation;
    const Conv conv{.input = {1 + seed % 3 / 2, inputs, trial.between(6, 7) * stride,
                              trial.between(6, 7) * stride},
                    .filter = {trial.one_of({16, 35, 70, 130}), inputs, rows, columns},
                    .attributes = {{"strides", Integers{stride, stride}},
                                   {"dilations", Integers{dilation, 1}},
                                   {"pads", Integers{top, columns / 2, top, columns / 2}}},
                    .pads_with_zeros = true};
    check_requantized(trial, conv, "");
  }
}

TEST_CASE("convolutions that skip the taps in their padding are exact") {
  for (unsigned seed = 0; seed < 10; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t inputs = trial.one_of({32, 36, 64}), stride = 1 + seed % 4 / 3;
    const int64_t dilation = trial.between(9, 30);
    // Twice the padding leaves some outputs with no tap at all.
    const int64_t top = dilation * (seed == 2 ? 2 : 1);
    const Conv conv{{1 + seed % 2, inputs, 15, trial.between(17, 19) * stride},
                    {trial.one_of({32, 35, 70}), inputs, 3, 3},
                    1,
                    {{"dilations", Integers{dilation, 7}},
                     {"strides", Integers{1, stride}},
                     {"pads", Integers{top, 7, dilation, 7}}}};
    check_requantized(trial, conv, "gemm_zones");
  }
}

TEST_CASE("layers that are cut into bands and slices are exact") {
  const Conv convs[] = {{{1, 3, 96, 70}, {20, 3, 3, 3}, 1, kSamePadding},
                        {{3, 24, 30, 31}, {70, 24, 1, 1}},
                        {{1, 900, 3, 3}, {650, 900, 1, 1}},
                        {{2, 96, 45, 40}, {96, 1, 3, 3}, 96, kSamePadding},
                        {{1, 600, 14, 14}, {600, 1, 3, 3}, 600, kSamePadding}};
  for (const Conv& conv : convs) {
    CAPTURE(to_string(conv.filter));
    Trial trial(1);
    check_requantized(trial, conv, "");
  }
}

TEST_CASE("extreme products neither saturate nor wrap") {
  // Winograd can hold the sums of 112 channels at once; 120 take two parts, and 260 three.
  for (const int64_t channels : {112, 120, 260}) {
    for (const int weight : {-128, 127}) {
      for (const int64_t groups : {int64_t{1}, channels}) {
        Trial trial(0);
        Tensor input(DataType::UInt8, {1, channels, 16, 16});
        std::memset(input.data(), 255, input.size());
        Tensor filter(DataType::Int8, {groups == 1 ? 32 : groups, channels / groups, 3, 3});
        std::memset(filter.data(), weight, filter.size());
        Attributes attributes = kSamePadding;
        attributes.set("group", groups);
        trial.check(
            {trial.node("ConvInteger", {trial.feed(input), trial.constant(filter)}, attributes)});
      }
    }
  }
}

TEST_CASE("transposed convolutions are exact") {
  using Integers = std::vector<int64_t>;
  struct Window {
    int64_t kernel, stride, pad, extra;
  };
  constexpr Window kWindows[] = {{2, 2, 0, 0}, {4, 2, 1, 0}, {3, 2, 1, 1}, {4, 1, 0, 0},
                                 {4, 2, 0, 0}, {3, 3, 0, 0}, {5, 2, 2, 1}, {8, 4, 2, 0}};
  for (unsigned seed = 0; seed < 32; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto [kernel, stride, pad, extra] = kWindows[seed % std::size(kWindows)];
    const int64_t inputs = trial.between(1, 12), outputs = trial.between(1, 24);
    const Shape shape{trial.between(1, 2), inputs, trial.between(1, 6), trial.between(2, 9)};
    std::vector<float> scales(outputs);
    for (float& scale : scales) scale = trial.one_of({0x1p-7F, 0x1p-8F});
    const Tensor bytes =
        random_bytes(trial.random, DataType::Int8, {inputs, outputs, kernel, kernel});
    std::vector<float> bias(outputs);
    for (float& value : bias) value = static_cast<float>(trial.between(-64, 64)) / 16;
    ValueId y = trial.node("ConvTranspose",
                           {trial.activation(shape, trial.scale(0x1p-6F)),
                            trial.weights(bytes, scales, 1, seed % 3 == 0),
                            trial.constant(make_tensor({outputs}, bias))},
                           {{"strides", Integers(2, stride)},
                            {"pads", Integers(4, pad)},
                            {"output_padding", Integers(2, extra)}});
    if (seed / 8 % 2 == 0) y = trial.node("Relu", {y});
    trial.check({trial.quantize(y, trial.scale(0.0625F))});
  }
}

TEST_CASE("what follows a convolution joins its step") {
  const auto per_channel = [](Trial& trial, int64_t channels, float low, float high) {
    return trial.constant(random_floats(trial.random, {channels, 1, 1}, low, high));
  };
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t channels = trial.between(2, 75);
    const bool depthwise = trial.between(0, 2) == 0;
    const Conv conv{{1, channels, 5, 6},
                    {channels, depthwise ? 1 : channels, 3, 3},
                    depthwise ? channels : 1,
                    kSamePadding};
    const float step = conv.output_step() * 1.3F;
    ValueId x = conv.add_to(trial);
    if (trial.between(0, 2) == 0) {
      x = trial.node("Div", {x, per_channel(trial, channels, -2, -1)});
      x = trial.node("Sub", {per_channel(trial, channels, -1, 1), x});
    }
    const int residual = trial.between(0, 3);
    if (residual == 1) x = trial.node("Add", {trial.activation(conv.input, trial.scale(step)), x});
    if (residual == 2)
      x = trial.node("Add", {x, trial.feed(random_floats(trial.random, conv.input))});
    const std::string activation = trial.one_of<const char*>(
        {"Identity", "Relu", "LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid", "PRelu", "Clip"});
    std::vector<ValueId> inputs = {x};
    if (activation == "PRelu") inputs.push_back(per_channel(trial, channels, -1, 1));
    if (activation == "Clip") {
      inputs = {x, trial.constant(make_scalar(-0.5F)), trial.constant(make_scalar(1.0F))};
    }
    const ValueId activated = trial.node(activation, inputs);
    const bool gated = activation.ends_with("Sigmoid") && trial.between(0, 1) == 0;
    x = gated ? trial.node("Mul", {x, activated}) : activated;
    if (trial.between(0, 3) == 0) {
      trial.check({x}, {"", 2e-5, 1});
      continue;
    }
    if (trial.between(0, 2) == 0) x = trial.node("Mul", {x, per_channel(trial, channels, -2, 2)});
    trial.check({trial.quantize(x, trial.scale(step))}, {"", 1, 1});
  }
}

TEST_CASE("the file's own roundings after a convolution are kept") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t channels = trial.between(2, 90);
    const Conv conv{{2, channels, 7, 3}, {channels, channels, 1, 1}};
    const float step = conv.output_step();
    const ValueId x = trial.round_trip(conv.add_to(trial), {step, 120});
    const ValueId gate = trial.round_trip(trial.node("Sigmoid", {x}), {1.0F / 255});
    const ValueId swish = trial.round_trip(trial.node("Mul", {x, gate}), {step / 2, 20});
    const ValueId sum = trial.node("Add", {swish, trial.activation(conv.input, trial.scale(step))});
    const ValueId rounded = trial.round_trip(trial.node("Relu", {sum}), {2 * step, 3});
    trial.check({trial.quantize(trial.node("Tanh", {rounded}), {0.004F})}, {"", 0, 1});
  }
}

TEST_CASE("gates in 16 bits stay within a step, and seldom round otherwise") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto number = [&](float value) { return trial.constant(make_scalar(value)); };
    const int64_t channels = trial.one_of({trial.between(2, 150), 16, 32, 48, 64});
    const Conv conv = seed % 3 == 0 ? random_window(trial, channels, 1, 1)
                                    : random_window(trial, 1, trial.between(1, 21), channels);
    Shape each = filled_shape(conv.input.size() - 1, 1);
    each[0] = channels;
    const auto by_channel = [&](const char* type, ValueId x, float low, float high) {
      return trial.node(type, {x, trial.constant(random_floats(trial.random, each, low, high))});
    };
    // From sums that stay near 0 to ones that pass 16 bits on both sides.
    const float spread = trial.one_of({0.2F, 3.F, 3.F, 500.F}) / 64 / conv.output_step();
    const ValueId x =
        by_channel("Add", by_channel("Mul", conv.add_to(trial), -spread, spread), -2, 2);
    const auto gated = [&](ValueId gate) { return trial.node("Mul", {x, gate}); };
    const std::function<ValueId()> activations[] = {
        [&] { return gated(trial.node("Sigmoid", {x})); },
        [&] {
          return gated(trial.node("Sigmoid", {trial.node("Mul", {x, number(1.702F)})}));
        },
        [&] {
          return trial.node("Gelu", {x}, {{"approximate", std::string("none")}});
        },
        [&] {
          return trial.node("Gelu", {x}, {{"approximate", std::string("tanh")}});
        },
        [&] { return trial.node("HardSwish", {x}); },
    };
    ValueId y = activations[seed % 5]();
    if (seed % 2 == 0) y = by_channel("Mul", y, 0.5F, 2);
    // The finest step is beyond 16 bits, and is left to floats.
    const Scale out = trial.scale(trial.one_of({1e-4F, 0.03F, 0.03F, 0.1F, 2.F}));
    trial.check({trial.quantize(y, out)}, {.tolerance = 1, .steps = 1, .differing = 0.02});
  }
}

TEST_CASE("a gate is planned only where 16 bits are fine enough") {
  const Activation silu{.curve = Curve::Sigmoid, .gated = true};
  ChannelAffine affine({2, 1, 2});
  affine.scales = {1e-4, 1e-4};
  const auto plans = [&](const Activation& f, const std::vector<float>& steps, int64_t reach) {
    std::vector<int32_t> bias{7, 7};
    const bool planned = int8::plan_gate(f, affine, steps, std::vector(2, reach), bias).has_value();
    CHECK(planned == (bias[0] != 7));
    return planned;
  };
  CHECK(plans(silu, {20, 40}, 1 << 20));
  CHECK(!plans(silu, {20, 4000}, 1 << 20));
  CHECK(!plans(silu, {20, -40}, 1 << 20));
  CHECK(!plans(silu, {20, 40}, INT32_MAX));
  CHECK(!plans({.curve = Curve::Sigmoid, .shift = 1, .gated = true}, {20, 40}, 1 << 20));
}

TEST_CASE("a vanishing output scale saturates the right way") {
  Trial trial(0);
  const ValueId sums = Conv{{1, 20, 4, 4}, {20, 20, 1, 1}}.add_to(trial);
  trial.check({trial.quantize(sums, {1e-20F, 100})});
}

}  // namespace octet::test
