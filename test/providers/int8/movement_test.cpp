#include <doctest/doctest.h>

#include <algorithm>

#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

using Integers = std::vector<int64_t>;

const Attributes kChannels = {{"axis", int64_t{1}}};

/// The same scale, or another.
Scale same_or_other(Trial& trial, const Scale& scale) {
  return trial.between(0, 1) == 0 ? scale : trial.scale(scale.scale * 1.37F);
}

ValueId pointwise(Trial& trial, ValueId x, int64_t inputs, int64_t outputs) {
  const Tensor filter = random_bytes(trial.random, DataType::Int8, {outputs, inputs, 1, 1});
  return trial.node("Conv", {x, trial.weights(filter, {1.0F / 256}, 0)});
}

}  // namespace

TEST_CASE("pools match the reference") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t rank = trial.between(1, 2);
    Shape shape{trial.between(1, 2), trial.between(1, 140)};
    Integers kernel, strides, dilations, pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      kernel.push_back(trial.between(1, 5));
      strides.push_back(trial.between(1, 3));
      dilations.push_back(trial.one_of({1, 1, 2}));
      pads[axis] = trial.between(0, static_cast<int>(kernel.back() / 2));
      pads[axis + rank] = trial.between(0, static_cast<int>(kernel.back() / 2));
      shape.push_back(kernel.back() * dilations.back() + trial.between(0, 9));
    }
    Attributes attributes = {{"kernel_shape", kernel},
                             {"strides", strides},
                             {"pads", pads},
                             {"dilations", dilations},
                             {"ceil_mode", int64_t{trial.between(0, 1)}}};
    const bool maximum = seed % 2 == 0;
    if (!maximum) attributes.set("count_include_pad", int64_t{trial.between(0, 1)});
    const Scale in = trial.scale(0.1F);
    const ValueId x =
        trial.node(maximum ? "MaxPool" : "AveragePool", {trial.activation(shape, in)}, attributes);
    trial.check({trial.quantize(x, same_or_other(trial, in))}, {"pool", maximum ? 0.0 : 1, 1});
  }
}

TEST_CASE("pools over whole images are exact") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Shape shape{trial.between(1, 3), trial.between(1, 200), trial.one_of({1, 4, 32}), 16};
    ValueId x = trial.activation(shape, trial.scale(0.25F));
    if (seed % 3 == 2) {
      x = trial.node("ReduceMean", {x, trial.integers({-1, 2})}, {{"keepdims", int64_t{seed % 2}}});
    } else {
      x = trial.node(seed % 3 == 0 ? "GlobalAveragePool" : "GlobalMaxPool", {x});
    }
    const bool floats = seed % 3 != 1 && trial.between(0, 1) == 0;
    trial.check({floats ? x : trial.quantize(x, trial.scale(0.125F))}, {"pool", 0, 1});
  }
}

TEST_CASE("layers write into a Concat and read from a Split, whatever their scales") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Integers sizes = {trial.between(1, 70), trial.between(1, 70)};
    const int64_t total = sizes[0] + sizes[1];
    const Scale whole = trial.scale(0.25F);
    const ValueId x = trial.activation({2, 6, 5, 3}, trial.scale(0.25F));
    std::vector<ValueId> parts;
    for (const int64_t size : sizes) {
      parts.push_back(trial.round_trip(pointwise(trial, x, 6, size), trial.scale(0.5F)));
    }
    const ValueId joined = trial.round_trip(trial.node("Concat", parts, kChannels), whole);
    parts = trial.node_with_outputs(2, "Split", {joined, trial.integers({sizes[1], sizes[0]})},
                                    kChannels);
    parts.push_back(trial.node("Slice", {joined, trial.integers({1 - total}),
                                         trial.integers({total}), trial.integers({1})}));
    const int64_t widths[] = {sizes[1], sizes[0], total - 1};
    for (int i = 0; i < 3; ++i) {
      parts[i] = pointwise(trial, trial.round_trip(parts[i], whole), widths[i], 4);
    }
    trial.check(parts, {"in_place", 0, 5});
  }
}

TEST_CASE("Concat and Split copy what cannot stay in place") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Shape shape{2, trial.between(1, 70), 3, 4};
    const Scale scale = trial.scale(0.1F);
    const ValueId a = trial.image(shape, same_or_other(trial, scale));
    const ValueId b = trial.activation(shape, same_or_other(trial, scale));
    const Attributes axis = {{"axis", int64_t{trial.one_of({1, 1, 0, -1})}}};
    const ValueId joined = trial.round_trip(trial.node("Concat", {a, b, a}, axis), scale);
    Attributes thirds = axis;
    thirds.set("num_outputs", int64_t{3});
    std::vector<ValueId> parts = trial.node_with_outputs(3, "Split", {joined}, thirds);
    for (ValueId& part : parts) part = trial.quantize(part, same_or_other(trial, scale));
    trial.check(parts);
  }
}

TEST_CASE("a channel shuffle is one step, with the Concat before it") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t half = trial.between(1, 120);
    const Scale scale = trial.scale(0.1F);
    const auto part = [&] { return trial.image({2, half, 3, 5}, same_or_other(trial, scale)); };
    ValueId x = seed % 2 == 0
                    ? trial.image({2, 2 * half, 3, 5}, scale)
                    : trial.round_trip(trial.node("Concat", {part(), part()}, kChannels), scale);
    x = trial.round_trip(trial.node("Reshape", {x, trial.integers({2, 2, half, 3, 5})}), scale);
    x = trial.round_trip(trial.node("Transpose", {x}, {{"perm", Integers{0, 2, 1, 3, 4}}}), scale);
    trial.check({trial.quantize(trial.node("Reshape", {x, trial.integers({2, -1, 3, 5})}), scale)},
                {"shuffle"});
  }
}

TEST_CASE("Resize matches the reference") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Shape shape{2, trial.between(1, 100), trial.between(1, 6), trial.between(1, 6)};
    const Scale scale = trial.scale(0.1F);
    const std::string mode = seed % 2 == 0 ? "nearest" : "linear";
    const ValueId sizes = trial.integers({2, shape[1], trial.between(7, 13), trial.between(1, 13)});
    const ValueId x =
        trial.node("Resize", {trial.activation(shape, scale), ValueId::None, ValueId::None, sizes},
                   {{"mode", mode}});
    trial.check({trial.quantize(x, same_or_other(trial, scale))},
                {"resize_" + mode, seed % 2 * 1.0, 1});
  }
}

TEST_CASE("Resize of bytes matches the reference, with channels first or last") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t channels = trial.one_of({1, 2, 3, 4, 5, 70});
    Shape shape{2, channels, trial.between(1, 6), trial.between(1, 20)};
    Integers sizes{2, channels, trial.between(7, 13), trial.between(1, 40)};
    if (seed % 4 < 2) {
      std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
      std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
    }
    const std::string mode = seed % 2 == 0 ? "nearest" : "linear";
    const ValueId image = trial.feed(random_bytes(trial.random, DataType::UInt8, shape));
    trial.check({trial.node("Resize", {image, ValueId::None, ValueId::None, trial.integers(sizes)},
                            {{"mode", mode}})},
                {"resize_" + mode, seed % 2 * 1.0, 1});
  }
}

TEST_CASE("Transpose takes any order of axes") {
  for (unsigned seed = 0; seed < 80; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    Shape shape;
    Integers order;
    for (int axis = 0, rank = trial.between(1, 5); axis < rank; ++axis) {
      shape.push_back(shape.elements() > 1000 ? 2 : trial.one_of<int64_t>({1, 3, 16, 37, 70}));
      order.push_back(axis);
    }
    std::shuffle(order.begin(), order.end(), trial.random);
    const Scale scale = trial.scale(0.1F);
    const ValueId x = trial.node("Transpose", {trial.activation(shape, scale)}, {{"perm", order}});
    trial.check({trial.quantize(x, same_or_other(trial, scale))});
  }
}

TEST_CASE("other data movement stays in bytes") {
  for (unsigned seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Scale scale = trial.scale(0.1F);
    const Shape shape{2, 8, 5, 6};
    ValueId x =
        trial.between(0, 1) == 0 ? trial.image(shape, scale) : trial.activation(shape, scale);
    switch (seed % 6) {
      case 0: x = trial.node("Flatten", {x}); break;
      case 1:
        x = trial.node("Transpose", {x},
                       {{"perm", trial.one_of<Integers>({{0, 2, 3, 1}, {3, 1, 0, 2}})}});
        break;
      case 2: x = trial.node("Pad", {x, trial.integers({0, 1, 2, 0, 0, 0, 1, 3})}); break;
      case 3: x = trial.node("Gather", {x, trial.integers({4, 0, -1})}, kChannels); break;
      case 4: x = trial.node("DepthToSpace", {x}, {{"blocksize", int64_t{2}}}); break;
      default:
        x = trial.node("Slice", {x, trial.integers({1, -1}), trial.integers({5, -9}),
                                 trial.integers({1, 2}), trial.integers({1, -1})});
    }
    trial.check({trial.quantize(x, same_or_other(trial, scale))});
  }
}

}  // namespace octet::test
