#include <doctest/doctest.h>

#include <algorithm>

#include "session/engine.h"
#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

ValueId row_mean(Trial& t, ValueId x) { return t.node("ReduceMean", {x, t.list({-1})}); }

TEST_CASE("pools match the reference") {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    CAPTURE(round);
    const size_t rank = round % 5 == 0 ? 1 : 2;
    Shape input{pick(random, 1, 2), pick(random, 1, 85)};
    Ints kernel, strides, dilations, pads(2 * rank);
    for (size_t i = 0; i < rank; ++i) {
      kernel.push_back(pick(random, 1, 4));
      strides.push_back(pick(random, 1, 3));
      dilations.push_back(one_of(random, {1, 1, 2}));
      pads[i] = pick(random, 0, kernel[i] / 2);
      pads[i + rank] = pick(random, 0, kernel[i] / 2);
      input.push_back(kernel[i] * dilations[i] + pick(random, 0, 8));
    }
    Attributes attributes{{"kernel_shape", kernel},
                          {"strides", strides},
                          {"dilations", dilations},
                          {"pads", pads},
                          {"ceil_mode", pick(random, 0, 1)}};
    const bool average = round % 2 == 0;
    if (average) attributes.set("count_include_pad", pick(random, 0, 1));
    Trial t(random);
    t.check({t.node(average ? "AveragePool" : "MaxPool", {t.either_layout(input)}, attributes)},
            average ? "average_pool" : "max_pool");
  }
}

TEST_CASE("reductions over neighbouring axes match the reference") {
  std::mt19937 random(2);
  const char* types[] = {"ReduceMean", "ReduceSum", "ReduceMax",      "ReduceMin",
                         "ReduceL1",   "ReduceL2",  "ReduceSumSquare"};
  for (int round = 0; round < 210; ++round) {
    CAPTURE(round);
    Shape shape;
    for (int64_t rank = pick(random, 1, 4); rank > 0; --rank) {
      shape.push_back(one_of(random, {1, 2, 5, 19}));
    }
    const int64_t first = pick(random, 0, std::ssize(shape) - 1);
    Ints axes;
    for (int64_t axis = pick(random, first, std::ssize(shape) - 1); axis >= first; --axis) {
      axes.push_back(axis);
    }
    Trial t(random);
    t.check({t.node(types[round % std::size(types)], {t.either_layout(shape), t.list(axes)},
                    {{"keepdims", pick(random, 0, 1)}})},
            "reduce");
  }
}

TEST_CASE("global pools over many pixels match the reference") {
  std::mt19937 random(3);
  for (const char* type : {"GlobalAveragePool", "GlobalMaxPool"}) {
    for (const Shape& shape : {Shape{2, 3, 150, 130}, {2, 530, 17, 16}}) {
      Trial t(random);
      t.check({t.node(type, {t.plain(shape)}), t.node(type, {t.channels_last(shape)})},
              "reduce reduce");
    }
  }
}

TEST_CASE("Softmax matches the reference on every axis, before and after opset 13") {
  std::mt19937 random(4);
  for (const char* type : {"Softmax", "LogSoftmax"}) {
    for (const int opset : {11, 13}) {
      for (int64_t axis = -1; axis < 3; ++axis) {
        INFO(std::string(type), " ", opset, " ", axis);
        Trial t(random, opset);
        t.check({t.node(type, {t.plain({2, 19, 5, 37}, -200, 200)}, {{"axis", axis}}),
                 t.node(type, {t.channels_last({2, 19, 5, 37})}, {{"axis", axis}})},
                "softmax softmax");
      }
    }
  }
}

TEST_CASE("layer normalization matches the reference, far from zero too") {
  std::mt19937 random(5);
  Trial t(random, 23);
  const ValueId x = t.plain({3, 4, 37}, 10, 12);
  t.check({t.node("LayerNormalization", {x, t.weights({37}), t.weights({37})}),
           t.node("LayerNormalization", {x, t.plain({4, 37})}, {{"axis", int64_t{1}}}),
           t.node("RMSNormalization", {x, t.weights({37})})},
          "layer_norm layer_norm layer_norm");
}

TEST_CASE("layer normalization that is spelled out becomes one step") {
  std::mt19937 random(6);
  Trial t(random, 13);
  const auto mean = [&](ValueId v) { return t.node("ReduceMean", {v}, {{"axes", Ints{-1}}}); };
  const ValueId x = t.plain({2, 9, 50});
  const ValueId centered = t.node("Sub", {x, mean(x)});
  const ValueId variance = mean(t.node("Pow", {centered, t.scalar(2)}));
  const ValueId deviation = t.node("Sqrt", {t.node("Add", {variance, t.scalar(0.01f)})});
  const ValueId scaled = t.node("Mul", {t.node("Div", {centered, deviation}), t.weights({50})});
  t.check({t.node("Add", {scaled, t.weights({50})})}, "layer_norm");
}

TEST_CASE("every spelling of layer and RMS normalization becomes one step") {
  std::mt19937 random(22);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    Trial t(random);
    const bool centers = round % 3 != 0;
    const int64_t length = pick(random, 2, 70);
    const ValueId x = t.plain({2, pick(random, 1, 9), length}, -1, 2);
    const ValueId mean = row_mean(t, x);
    const ValueId deviations = centers ? t.node("Sub", {x, mean}) : x;
    const ValueId square = round < 12 ? t.node("Pow", {deviations, t.scalar(2)})
                                      : t.node("Mul", {deviations, deviations});
    const ValueId variance = t.node("Add", {t.scalar(0.01f), row_mean(t, square)});
    const ValueId root = t.node("Sqrt", {variance});
    const ValueId inverses[] = {t.node("Reciprocal", {root}), t.node("Div", {t.scalar(1), root}),
                                t.node("Pow", {variance, t.scalar(-0.5f)})};
    const ValueId numerator = round % 3 == 2 ? t.node("Sub", {x, mean}) : deviations;
    const ValueId y = round % 4 == 3 ? t.node("Div", {numerator, root})
                                     : t.node("Mul", {numerator, inverses[round % 4]});
    t.check({t.node("Mul", {t.weights({length}), y})}, "layer_norm");
  }
}

TEST_CASE("TensorFlow's layer normalization becomes one step") {
  std::mt19937 random(23);
  Trial t(random);
  const ValueId x = t.plain({2, 9, 50}, -1, 2);
  const ValueId mean = row_mean(t, x);
  const ValueId deviations = t.node("Sub", {x, mean});
  const ValueId variance = row_mean(t, t.node("Mul", {deviations, deviations}));
  const ValueId root = t.node("Sqrt", {t.node("Add", {variance, t.scalar(0.01f)})});
  const ValueId scale = t.node("Mul", {t.node("Reciprocal", {root}), t.weights({50})});
  const ValueId shift = t.node("Sub", {t.weights({50}), t.node("Mul", {mean, scale})});
  t.check({t.node("Add", {t.node("Mul", {x, scale}), shift})}, "layer_norm");
}

TEST_CASE("a normalization whose statistics are needed stays apart") {
  std::mt19937 random(24);
  Trial t(random);
  const ValueId x = t.plain({9, 50});
  const ValueId variance = row_mean(t, t.node("Pow", {x, t.scalar(2)}));
  const ValueId root = t.node("Sqrt", {t.node("Add", {variance, t.scalar(0.01f)})});
  t.check({t.node("Div", {x, root}), root}, "activation reduce arithmetic arithmetic");
}

TEST_CASE("a normalization takes the Add before it, and gives the sum to other readers") {
  std::mt19937 random(25);
  for (const bool shared : {false, true}) {
    Trial t(random);
    const ValueId sum = t.node("Add", {t.plain({3, 41, 101}), t.plain({3, 41, 101})});
    const ValueId other = shared ? t.node("Abs", {sum}) : ValueId::None;
    const ValueId y = t.node("LayerNormalization", {sum, t.weights({101}), t.weights({101})});
    t.check(shared ? std::vector{y, other} : std::vector{y},
            shared ? "layer_norm activation" : "layer_norm");
    t.check_batch_independence(y);
  }
}

TEST_CASE("a normalization quantizes its result as a step of its own would") {
  std::mt19937 random(26);
  for (int round = 0; round < 8; ++round) {
    CAPTURE(round);
    const bool dynamic = round % 2 == 0;
    const auto quantize = [&](Trial& t, ValueId x) {
      if (round >= 4) x = t.node("Reshape", {x, t.list({-1, 101})});
      if (dynamic) return t.node_with_outputs(3, "DynamicQuantizeLinear", {x});
      return t.node_with_outputs(1, "QuantizeLinear",
                                 {x, t.scalar(0.02f), t.constant(make_scalar(uint8_t{119}))});
    };
    const std::vector inputs{random_floats(random, {3, 41, 101})};
    Trial fused(random);
    const ValueId y =
        fused.node("LayerNormalization", {fused.feed(inputs[0]), fused.weights({101})});
    const auto floats = Engine(fused.finish({y}), {.threads = 1}).run(inputs);
    Trial apart(random);
    const auto expected =
        Engine(apart.finish(quantize(apart, apart.feed(floats[0]))), {.threads = 1}).run(floats);

    std::vector<ValueId> outputs = quantize(fused, y);
    if (round % 4 >= 2) outputs.push_back(y);
    for (const int threads : {1, 3}) {
      const Engine engine(fused.finish(outputs), {.threads = threads});
      const auto computes = [](const StepInfo& step) { return step.kernel != "view"; };
      CHECK(std::ranges::count_if(engine.steps(inputs), computes) == 1);
      const auto results = engine.run(inputs);
      for (size_t i = 0; i < results.size(); ++i)
        CHECK(max_difference(results[i], i < expected.size() ? expected[i] : floats[0]) == 0);
    }
  }
}

TEST_CASE("InstanceNormalization and LRN match the reference") {
  std::mt19937 random(7);
  Trial t(random);
  const ValueId x = t.plain({2, 21, 9, 10}, -9, 9);
  t.check({t.node("InstanceNormalization", {x, t.weights({21}), t.weights({21})}),
           t.node("LRN", {x}, {{"size", int64_t{5}}}),
           t.node("LRN", {x}, {{"size", int64_t{4}}, {"alpha", 0.3f}, {"beta", 0.6f}})},
          "group_norm local_response local_response");
}

TEST_CASE("GroupNormalization matches the reference") {
  std::mt19937 random(20);
  for (const int opset : {18, 21}) {
    Trial t(random, opset);
    const Shape factors{opset == 18 ? 3 : 12};
    t.check({t.node("GroupNormalization",
                    {t.either_layout({2, 12, 5, 7}), t.weights(factors), t.plain(factors)},
                    {{"num_groups", int64_t{3}}})},
            "group_norm");
  }
}

TEST_CASE("Softmax takes many short rows") {
  std::mt19937 random(21);
  for (const int64_t length : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 15, 16, 17, 32, 45, 127, 128, 129}) {
    Trial t(random);
    const ValueId x = t.plain({150, length}, -30, 30);
    t.check({t.node("Softmax", {x}), t.node("LogSoftmax", {x})}, "softmax softmax");
  }
}

}  // namespace
}  // namespace octet::test
