#include <doctest/doctest.h>

#include <algorithm>
#include <array>

#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

DataType any_byte_type(Trial& trial) { return trial.one_of({DataType::UInt8, DataType::Int8}); }

ValueId maybe_quantized(Trial& trial, ValueId sums) {
  return trial.between(0, 2) == 0 ? sums : trial.quantize(sums, trial.scale(0.25F));
}

/// A large matrix whose blocks are of every kind, many of them just on either side of a limit.
Tensor mixed_weights(Trial& trial, DataType type, int64_t depth, int64_t columns) {
  Tensor weights(type, {depth, columns});
  auto* bytes = static_cast<uint8_t*>(weights.data());
  const int flip = type == DataType::UInt8 ? 128 : 0;
  for (int64_t first = 0; first < depth; first += 16) {
    const auto [low, high] = trial.one_of<std::pair<int, int>>({{-9, 9},
                                                                {15, 16},
                                                                {-16, -16},
                                                                {16, 17},
                                                                {30, 31},
                                                                {31, 32},
                                                                {-32, -31},
                                                                {63, 64},
                                                                {-64, -63},
                                                                {64, 65},
                                                                {-128, 127}});
    for (int64_t i = first * columns; i < std::min(first + 16, depth) * columns; ++i)
      bytes[i] = static_cast<uint8_t>(trial.between(low, high) ^ flip);
  }
  return weights;
}

/// Runs of the lowest and the highest byte, which take sums of pairs to their ends.
Tensor extreme_bytes(Trial& trial, DataType type, const Shape& shape) {
  Tensor tensor = random_bytes(trial.random, type, shape);
  auto* bytes = static_cast<uint8_t*>(tensor.data());
  for (size_t i = 0; i + 40 <= tensor.size(); i += 60)
    std::fill_n(bytes + i, 40, trial.one_of({0, 255}) ^ (type == DataType::Int8 ? 128 : 0));
  return tensor;
}

/// DynamicQuantizeLinear's outputs times random weights, as ONNX Runtime's quantizer spells it.
ValueId dynamic_product(Trial& trial, const std::vector<ValueId>& parts, const Shape& shape,
                        const Shape& scales_shape) {
  const ValueId weights = trial.constant(random_bytes(trial.random, DataType::Int8, shape));
  const ValueId scales = trial.node(
      "Mul", {parts[1], trial.constant(random_floats(trial.random, scales_shape, 1e-3F, 2e-3F))});
  const ValueId sums = trial.node("MatMulInteger", {parts[0], weights, parts[2]});
  return trial.node("Mul", {trial.node("Cast", {sums}, {{"to", int64_t{1}}}), scales});
}

}  // namespace

TEST_CASE("Gemm with constant weights is exact") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t depth = trial.between(1, 150);
    const int64_t columns = trial.between(1, 140);
    const int64_t transposed = trial.between(0, 1);
    const Shape shape = transposed ? Shape{columns, depth} : Shape{depth, columns};
    const ValueId a = trial.activation({trial.between(1, 60), depth}, trial.scale(1.0F / 64));
    std::vector<float> scales(columns);
    for (float& scale : scales) scale = trial.one_of({1.0F / 128, 1.0F / 64});
    const ValueId b = trial.weights(random_bytes(trial.random, any_byte_type(trial), shape), scales,
                                    1 - transposed, trial.between(0, 2) == 0);
    const Shape bias_shape = trial.one_of<Shape>({{columns}, {1, columns}, {}});
    const ValueId bias =
        trial.weights(random_bytes(trial.random, DataType::Int8, bias_shape), {0.125F}, 0);
    const ValueId sums = trial.node("Gemm", {a, b, bias},
                                    {{"transB", transposed}, {"alpha", 0.5F}, {"beta", -2.0F}});
    trial.check({maybe_quantized(trial, sums)}, {"gemm", 0, 1});
  }
}

TEST_CASE("MatMul of two variable inputs is exact, and broadcasts") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    Shape a = trial.one_of<Shape>({{}, {3}, {2, 1}, {2, 3}});
    Shape b = trial.one_of<Shape>({{}, {1}, {3}, {2, 3}});
    const int64_t depth = trial.between(1, 140);
    for (const int64_t size : {int64_t{trial.between(1, 110)}, depth}) a.push_back(size);
    for (const int64_t size : {depth, int64_t{trial.between(1, 140)}}) b.push_back(size);
    const ValueId first = trial.activation(a, trial.scale(1.0F / 64, any_byte_type(trial)));
    const ValueId second = trial.activation(b, trial.scale(1.0F / 128, any_byte_type(trial)));
    trial.check({maybe_quantized(trial, trial.node("MatMul", {first, second}))}, {"variable_gemm"});
  }
}

TEST_CASE("MatMul prefetches a large second input") {
  Trial trial(0);
  const ValueId a = trial.activation({53, 520}, {1.0F / 64, 7});
  const ValueId b = trial.activation({520, 530}, {1.0F / 64, 99});
  trial.check({trial.node("MatMul", {a, b})}, {"variable_gemm", 0, 1});
}

TEST_CASE("MatMul cuts a large output into bands") {
  Trial trial(0);
  const ValueId a = trial.activation({2, 301, 9}, {1.0F / 64, 7});
  const ValueId b = trial.activation({2, 9, 900}, {1.0F / 64, 99});
  trial.check({trial.quantize(trial.node("MatMul", {a, b}), {0.125F, 90})},
              {"variable_gemm", 0, 1});
}

TEST_CASE("every activation with an int8 form joins the product, however it is spelled") {
  for (unsigned seed = 0; seed < 42; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto number = [&](float value) { return trial.constant(make_scalar(value)); };
    const int64_t columns = trial.between(1, 70);
    // The largest scale takes the sums far past where the curves level off.
    const float scale = trial.one_of({0x1p-11F, 0x1p-9F, 1.F});
    const ValueId x = trial.node(
        "MatMul",
        {trial.activation({trial.between(1, 9), 24}, trial.scale(0.125F)),
         trial.weights(random_bytes(trial.random, DataType::Int8, {24, columns}), {scale}, 1)});
    const auto times_x = [&](ValueId gate) { return trial.node("Mul", {x, gate}); };
    const auto relu6 = [&] {
      return trial.node("Clip", {trial.node("Add", {x, number(3)}), number(0), number(6)});
    };
    ValueId y = ValueId::None;
    switch (seed % 7) {
      case 0: y = trial.node("Mish", {x}); break;
      case 1: y = times_x(trial.node("Tanh", {trial.node("Softplus", {x})})); break;
      case 2: y = trial.node("Div", {times_x(relu6()), number(6)}); break;
      case 3: y = times_x(trial.node("Div", {relu6(), number(6)})); break;
      case 4: y = times_x(trial.node("Sigmoid", {trial.node("Mul", {x, number(1.702F)})})); break;
      case 5: y = times_x(trial.node("Sigmoid", {x})); break;
      default: y = times_x(trial.node("HardSigmoid", {x})); break;
    }
    if (seed % 2 == 0) {
      trial.check({y}, {"gemm", 2e-5, 1});
    } else {
      trial.check({trial.quantize(y, {0.05F, 30})}, {"gemm", 1, 1});
    }
  }
}

TEST_CASE("GELU joins the product before it") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto number = [&](float value) { return trial.constant(make_scalar(value)); };
    const ValueId a = trial.activation({trial.between(1, 60), 8}, {seed < 12 ? 0x1p-7F : 1, 128});
    const Tensor b = random_bytes(trial.random, DataType::Int8, {8, trial.between(20, 90)});
    const ValueId x = trial.node("MatMul", {a, trial.weights(b, {1.0F / 64}, 1)});
    ValueId y = ValueId::None;
    if (seed % 3 == 0) {
      const ValueId erf = trial.node("Erf", {trial.node("Div", {x, number(1.4142135F)})});
      const ValueId twice = trial.node("Mul", {x, trial.node("Add", {erf, number(1)})});
      y = trial.node("Mul", {twice, number(0.5F)});
    } else {
      y = trial.node("Gelu", {x}, {{"approximate", std::string(seed % 3 == 1 ? "none" : "tanh")}});
    }
    if (seed % 2 == 0) {
      trial.check({y}, {"gemm", 1e-5, 1});
    } else {
      trial.check({trial.quantize(y, {0.02F, 9})}, {"gemm", 1, 1});
    }
  }
}

TEST_CASE("Gemm transposes a variable second input") {
  Trial trial(0);
  const ValueId a = trial.activation({9, 45}, trial.scale(1.0F / 64));
  const ValueId b = trial.activation({70, 45}, trial.scale(1.0F / 64));
  trial.check({trial.node("Gemm", {a, b}, {{"transB", int64_t{1}}})}, {"variable_gemm", 0, 1});
}

TEST_CASE("MatMulInteger is exact with constant and run-time zero points") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const auto operand = [&](Tensor tensor, bool variable) {
      return variable ? trial.feed(std::move(tensor)) : trial.constant(std::move(tensor));
    };
    const int64_t depth = trial.between(1, 70);
    const DataType types[2] = {any_byte_type(trial), any_byte_type(trial)};
    const Shape shapes[2] = {{2, trial.between(1, 20), depth}, {depth, trial.between(1, 80)}};
    std::vector<ValueId> inputs;
    for (int i = 0; i < 4; ++i) {
      const Tensor bytes = random_bytes(trial.random, types[i % 2], i < 2 ? shapes[i] : Shape{});
      inputs.push_back(operand(bytes, i == 0 || trial.between(0, 1) == 0));
    }
    trial.check({trial.node("MatMulInteger", inputs)}, {"gemm", 0, 1});
  }
}

TEST_CASE("MatMulInteger with a large matrix is exact, whatever its weights") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t rows = std::array{1, 2, 3, 4, 9, 67}[seed % 6];
    const int64_t depth = seed % 4 == 0 ? 256 : trial.between(64, 500);
    const int64_t columns = (1 << 16) / depth + trial.between(1, 70);
    const DataType types[2] = {any_byte_type(trial), any_byte_type(trial)};
    std::vector<ValueId> inputs = {trial.feed(extreme_bytes(trial, types[0], {rows, depth})),
                                   trial.constant(mixed_weights(trial, types[1], depth, columns)),
                                   trial.feed(random_bytes(trial.random, types[0], {}))};
    if (trial.between(0, 1) == 0) {
      const Shape shape = trial.one_of<Shape>({{}, {columns}});
      inputs.push_back(trial.constant(random_bytes(trial.random, types[1], shape)));
    }
    trial.check({trial.node("MatMulInteger", inputs)}, {rows <= 8 ? "gemm_rows" : "gemm", 0, 1});
  }
}

TEST_CASE("one row meets a matrix too wide for one chunk") {
  Trial trial(0);
  const ValueId a = trial.feed(extreme_bytes(trial, DataType::UInt8, {1, 70}));
  const ValueId b = trial.constant(mixed_weights(trial, DataType::Int8, 70, 13'001));
  trial.check({trial.node("MatMulInteger", {a, b})}, {"gemm_rows", 0, 1});
}

TEST_CASE("Gemm with a large matrix is exact, transposed or not") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t transposed = seed % 2;
    const int64_t depth = trial.between(64, 130);
    const int64_t columns = (1 << 16) / depth + trial.between(1, 70);
    const Shape shape = transposed ? Shape{columns, depth} : Shape{depth, columns};
    const ValueId a = trial.activation({trial.one_of({1, 5, 13}), depth}, trial.scale(1.0F / 64));
    const ValueId b = trial.weights(random_bytes(trial.random, any_byte_type(trial), shape),
                                    {1.0F / 128}, 0, seed % 4 > 1);
    const ValueId sums = trial.node("Gemm", {a, b}, {{"transB", transposed}});
    trial.check({maybe_quantized(trial, sums)}, {"gemm", 0, 1});
  }
}

TEST_CASE("a dynamic layer takes its scales, and a residual or GELU past a Reshape") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Trial trial(seed);
    const int64_t columns = seed < 4 ? 21 : 1001;
    const auto parts = trial.node_with_outputs(
        3, "DynamicQuantizeLinear", {trial.feed(random_floats(trial.random, {6, 70}, -1, 3))});
    const ValueId scaled =
        dynamic_product(trial, parts, {70, columns}, seed % 4 < 2 ? Shape{} : Shape{columns});
    const ValueId biased =
        trial.node("Add", {scaled, trial.constant(random_floats(trial.random, {columns}))});
    const ValueId y = trial.node("Reshape", {biased, trial.integers({2, columns, 3})});
    if (seed % 2 == 0) {
      const ValueId residual = trial.feed(random_floats(trial.random, {2, columns, 3}));
      trial.check({trial.node("Add", {residual, y})}, {"gemm", 0, 2});
    } else {
      trial.check({trial.node("Gelu", {y})}, {"gemm", 1e-5, 2});
    }
  }
}

TEST_CASE("a gated linear unit is a step for each product") {
  for (const int64_t columns : {21, 1001}) {
    Trial trial(0);
    const auto parts = trial.node_with_outputs(
        3, "DynamicQuantizeLinear", {trial.feed(random_floats(trial.random, {1, 5, 70}, -1, 3))});
    const ValueId gate = dynamic_product(trial, parts, {70, columns}, {});
    const ValueId up = dynamic_product(trial, parts, {70, columns}, {});
    const ValueId swish = trial.node("Mul", {gate, trial.node("Sigmoid", {gate})});
    trial.check({trial.node("Mul", {swish, up})}, {"gemm", 2e-5, 3});
  }
}

TEST_CASE("a dynamically quantized layer is two steps") {
  for (const bool convolves : {false, true}) {
    Trial trial(0);
    const ValueId x = trial.feed(random_floats(trial.random, {2, 3, 9, 37}, -1, 3));
    const auto parts = trial.node_with_outputs(3, "DynamicQuantizeLinear", {x});
    const Shape shape = convolves ? Shape{21, 3, 3, 3} : Shape{37, 21};
    const ValueId weights = trial.constant(random_bytes(trial.random, DataType::Int8, shape));
    const ValueId sums =
        trial.node(convolves ? "ConvInteger" : "MatMulInteger", {parts[0], weights, parts[2]});
    const ValueId scaled =
        trial.node("Mul", {trial.node("Cast", {sums}, {{"to", int64_t{1}}}), parts[1]});
    const Tensor bias = random_floats(trial.random, convolves ? Shape{1, 21, 1, 1} : Shape{21});
    trial.check({trial.node("Relu", {trial.node("Add", {scaled, trial.constant(bias)})})},
                {"dynamic_quantize", 0, 2});
  }
}

}  // namespace octet::test
