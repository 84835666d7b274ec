#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "providers/int8/kernels/kernels.h"
#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

Shape random_image(Trial& trial) {
  return {trial.between(1, 2), trial.between(1, 140), trial.between(1, 9), trial.between(1, 9)};
}

}  // namespace

TEST_CASE("quantizing rounds ties to even, saturates, and sends NaN to the lowest byte") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Scale scale = trial.scale(0.037F, trial.one_of({DataType::UInt8, DataType::Int8}));
    Tensor reals(DataType::Float32, {2, 3, trial.between(1, 60), trial.between(1, 60)});
    for (float& x : reals.values<float>()) {
      const float tie = (static_cast<float>(trial.between(-260, 260)) + 0.5F) * scale.scale;
      x = trial.one_of({tie, tie, tie * 0.93F, kInfinity, -kInfinity, 1e10F, std::nanf("")});
    }
    const ValueId bytes = trial.quantize(trial.feed(reals), scale);
    std::vector<ValueId> outputs = {bytes, trial.dequantize(bytes, scale)};
    if (seed % 2 == 0) {
      const Tensor filter = random_bytes(trial.random, DataType::Int8, {2, 3, 1, 1});
      outputs.push_back(trial.node("ConvInteger", {bytes, trial.constant(filter)}));
    }
    trial.check(outputs, {"quantize"});
  }
}

TEST_CASE("an elementwise chain is one table") {
  for (unsigned seed = 0; seed < 10; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto number = [&](float value) { return trial.constant(make_scalar(value)); };
    const ValueId x = trial.activation(random_image(trial), trial.scale(0.031F));
    const ValueId half = trial.node("Mul", {number(0.5F), x});
    const ValueId error = trial.node("Erf", {trial.node("Div", {x, number(1.41421F)})});
    const ValueId gelu = trial.node("Mul", {half, trial.node("Add", {error, number(1)})});
    trial.check({trial.quantize(gelu, trial.scale(0.02F))}, {"table", 0, 1});
  }
}

TEST_CASE("a guard against NaN joins a table") {
  Trial trial(0);
  const ValueId x = trial.node("Sqrt", {trial.activation({3, 200}, {0.25F, 100})});
  const ValueId test = trial.node("IsNaN", {x});
  const ValueId guarded = trial.node("Where", {test, trial.constant(make_scalar(2.0F)), x});
  trial.check({trial.quantize(guarded, {1.0F / 32})}, {"table", 0, 1});
}

TEST_CASE("tables give the same bytes with and without VBMI") {
  const Isa best = supported_isas().back();
  std::mt19937 random(0);
  int8::ByteTable table;
  std::memcpy(table.entries, random_bytes(random, DataType::UInt8, {256}).data(), 256);
  const Tensor input = random_bytes(random, DataType::UInt8, {5003});
  std::vector<uint8_t> expected;
  for (const uint8_t byte : input.values<uint8_t>()) expected.push_back(table.entries[byte]);
  for (const int8::Kernels* kernels :
       {&int8::kernels_for(best), &int8::baseline_kernels_for(best)}) {
    std::vector<uint8_t> output(input.size());
    kernels->map({1, 5003}, {input.values<uint8_t>().data(), 0}, {output.data(), 0}, &table);
    CHECK(output == expected);
  }
}

TEST_CASE("Add, Sub and Mul are exact, and broadcast") {
  for (unsigned seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Shape whole = random_image(trial);
    const Shape part = trial.one_of<Shape>({whole,
                                            whole,
                                            {whole[0], whole[1], 1, 1},
                                            {1, whole[1], whole[2], 1},
                                            {whole[3]},
                                            {whole[0], 1, whole[2], whole[3]}});
    std::vector<ValueId> inputs = {seed % 2 == 0 ? trial.image(whole, trial.scale(0.25F))
                                                 : trial.activation(whole, trial.scale(0.25F)),
                                   trial.activation(part, trial.scale(0.125F))};
    if (trial.between(0, 1) == 0) std::swap(inputs[0], inputs[1]);
    const std::string type = trial.one_of<const char*>({"Add", "Sub", "Mul"});
    ValueId result = trial.node(type, inputs);
    if (trial.between(0, 2) == 0) result = trial.node("Relu", {result});
    trial.check({trial.quantize(result, trial.scale(type == "Mul" ? 2 : 0.5F))},
                {type == "Mul" ? "multiply" : "add"});
  }
}

TEST_CASE("a gate for each channel is exact on large maps") {
  for (const int64_t channels : {8, 24, 32, 96, 144}) {
    Trial trial(0);
    const ValueId x = trial.image({2, channels, 13, 11}, {0.25F, 9});
    const ValueId gate = trial.activation({2, channels, 1, 1}, {1.0F / 256});
    trial.check({trial.quantize(trial.node("Mul", {gate, x}), {0.25F, 20})}, {"multiply"});
  }
}

TEST_CASE("BatchNormalization is one pass, and joins the Concat before it") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    Shape shape = random_image(trial);
    shape[1] += 1;
    ValueId x = trial.image(shape, trial.scale(0.02F));
    const bool joined = seed % 2 == 0;
    if (joined) {
      x = trial.node("Concat", {x, trial.activation(shape, trial.scale(0.03F))},
                     {{"axis", int64_t{1}}});
      x = trial.round_trip(x, trial.scale(0.03F));
      shape[1] *= 2;
    }
    const auto parameter = [&](float low) {
      return trial.constant(random_floats(trial.random, {shape[1]}, low, 2));
    };
    x = trial.node("BatchNormalization",
                   {x, parameter(-2), parameter(-2), parameter(-2), parameter(0.5F)});
    trial.check({trial.quantize(trial.node("Relu", {x}), trial.scale(0.05F))},
                {joined ? "concat_affine" : "affine", 1});
  }
}

TEST_CASE("Softmax is within a step") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const Shape shape{trial.between(1, 9), trial.one_of({1, 3, 64, trial.between(2, 300), 5000})};
    const ValueId x =
        trial.activation(shape, trial.scale(trial.one_of({1e-4F, 0.03F, 0.2F, 1e4F})));
    trial.check({trial.quantize(trial.node("Softmax", {x}), {trial.one_of({0.004F, 0.0003F})})},
                {"softmax", 1, 1});
  }
}

}  // namespace octet::test
