#include <doctest/doctest.h>

#include <cmath>
#include <limits>

#include "session/engine.h"
#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Both signs of every magnitude from tiny to huge, dense where curves bend.
Tensor wide_range() {
  std::vector<float> values{0, kInfinity, -kInfinity, std::nanf(""), 0.5f, 1.5f, -2.5f};
  for (float x = 1e-30f; x<1e30f; x *= x> 0.01f && x < 120 ? 1.02f : 3) {
    values.insert(values.end(), {x, -x});
  }
  return make_tensor({std::ssize(values)}, values);
}

TEST_CASE("curves are accurate from tiny to infinite arguments") {
  const std::pair<const char*, double (*)(double)> curves[] = {
      {"Exp", [](double x) { return std::exp(x); }},
      {"Log", [](double x) { return std::log(x); }},
      {"Tanh", [](double x) { return std::tanh(x); }},
      {"Erf", [](double x) { return std::erf(x); }},
      {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"Softplus", [](double x) { return x > 100 ? x : std::log1p(std::exp(x)); }},
      {"Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }},
      {"Floor", [](double x) { return std::floor(x); }},
      {"Ceil", [](double x) { return std::ceil(x); }},
      {"Round", [](double x) { return std::nearbyint(x); }},
      {"Sqrt", [](double x) { return std::sqrt(x); }},
      {"Reciprocal", [](double x) { return 1 / x; }},
      {"Relu", [](double x) { return x < 0 ? 0 : x; }}};
  const Tensor x = wide_range();
  for (const auto& [name, function] : curves) {
    const std::string type(name);
    GraphBuilder builder;
    const Graph graph = builder.finish({builder.node(type, {builder.input(x.type(), x.shape())})});
    for (const Isa isa : supported_isas()) {
      const Tensor y = Engine(graph, {.threads = 1, .isa = isa}).run({&x, 1})[0];
      std::string misses;
      for (size_t i = 0; i < x.size(); ++i) {
        const auto expected = static_cast<float>(function(x.values<float>()[i]));
        const float actual = y.values<float>()[i];
        const bool close = std::isfinite(expected)
                               ? std::abs(actual - expected) <= 1e-6 * std::abs(expected) + 1e-37
                               : actual == expected || (std::isnan(actual) && std::isnan(expected));
        if (!close) misses += " " + std::to_string(x.values<float>()[i]);
      }
      CHECK_MESSAGE(misses.empty(), type, " on ", to_string(isa), " at", misses);
    }
  }
}

TEST_CASE("Swish is accurate from tiny to infinite arguments, at any slope") {
  const Tensor x = wide_range();
  for (const float slope : {1.f, 1.702f, 0.01f, 300.f, -1.f}) {
    GraphBuilder builder;
    const ValueId input = builder.input(x.type(), x.shape());
    const ValueId sloped = builder.node("Mul", {input, builder.constant(make_scalar(slope))});
    const Graph graph =
        builder.finish({builder.node("Mul", {input, builder.node("Sigmoid", {sloped})})});
    for (const Isa isa : supported_isas()) {
      const Tensor y = Engine(graph, {.threads = 1, .isa = isa}).run({&x, 1})[0];
      std::string misses;
      for (size_t i = 0; i < x.size(); ++i) {
        const double argument = x.values<float>()[i], actual = y.values<float>()[i];
        const double expected = argument * (1 / (1 + std::exp(-argument * slope)));
        const double tolerance = argument * slope > -5 ? 1e-6 : 1e-5;
        const bool close =
            std::isfinite(expected)
                ? std::abs(actual - expected) <= tolerance * std::abs(expected) + 1e-33
                : actual == expected || (std::isnan(actual) && std::isnan(expected));
        if (!close) misses += " " + std::to_string(argument);
      }
      CHECK_MESSAGE(misses.empty(), slope, " on ", to_string(isa), " at", misses);
    }
  }
}

TEST_CASE("activations match the reference") {
  std::mt19937 random(1);
  const std::pair<const char*, Attributes> activations[] = {
      {"LeakyRelu", {{"alpha", 0.3f}}},
      {"HardSigmoid", {{"alpha", 0.3f}, {"beta", 0.4f}}},
      {"Gelu", {}},
      {"Gelu", {{"approximate", std::string("tanh")}}},
      {"HardSwish", {}},
      {"Softsign", {}},
      {"Abs", {}},
      {"Mish", {}},
      {"Selu", {}},
      {"Celu", {{"alpha", 1.5f}}},
      {"Neg", {}},
      {"Elu", {{"alpha", 2.f}}}};
  for (const auto& [name, attributes] : activations) {
    const std::string type(name);
    INFO(type);
    Trial t(random);
    t.check({t.node(type, {t.plain({3, 7001}, -6, 6)}, attributes)}, "activation");
  }
}

TEST_CASE("activations that are spelled out become one step") {
  std::mt19937 random(2);
  Trial t(random);
  const ValueId x = t.plain({2, 5, 37}, -6, 6);
  const auto op = [&](const char* type, ValueId a, ValueId b) { return t.node(type, {a, b}); };
  const auto by = [&](const char* type, ValueId a, float b) { return op(type, a, t.scalar(b)); };
  const auto relu6 = [&] { return t.node("Clip", {by("Add", x, 3), t.scalar(0), t.scalar(6)}); };
  const auto erf = [&] { return by("Add", t.node("Erf", {by("Div", x, 1.4142135f)}), 1); };
  ValueId y = ValueId::None;
  SUBCASE("SiLU") { y = op("Mul", t.node("Sigmoid", {x}), x); }
  SUBCASE("Mish") { y = op("Mul", x, t.node("Tanh", {t.node("Softplus", {x})})); }
  SUBCASE("a cube") { y = by("Pow", x, 3); }
  SUBCASE("quick GELU") { y = op("Mul", x, t.node("Sigmoid", {op("Mul", t.scalar(1.702f), x)})); }
  SUBCASE("hard sigmoid") { y = by("Div", relu6(), 6); }
  SUBCASE("hard swish") { y = by("Div", op("Mul", x, relu6()), 6); }
  SUBCASE("hard swish from HardSigmoid") { y = op("Mul", x, t.node("HardSigmoid", {x})); }
  SUBCASE("GELU, halved last") { y = by("Mul", op("Mul", x, erf()), 0.5f); }
  SUBCASE("GELU, halved first") {
    const ValueId half = by("Mul", x, 0.5f);
    y = op("Mul", half, erf());
  }
  SUBCASE("GELU through tanh") {
    const ValueId inner = op("Add", x, by("Mul", by("Pow", x, 3), 0.044715f));
    const ValueId gate = by("Add", t.node("Tanh", {by("Mul", inner, 0.79788456f)}), 1);
    y = op("Mul", by("Mul", x, 0.5f), gate);
  }
  t.check({y}, "activation");
}

TEST_CASE("a spelled activation keeps an inner value that something else reads") {
  std::mt19937 random(3);
  Trial t(random);
  const ValueId x = t.plain({50});
  const ValueId gate = t.node("Sigmoid", {x});
  t.check({t.node("Mul", {x, gate}), gate}, "activation arithmetic");
}

TEST_CASE("a guard against NaN is one step") {
  std::mt19937 random(0);
  Trial t(random);
  const ValueId x = t.node("Sqrt", {t.plain({3, 37})});
  const ValueId test = t.node("IsNaN", {x});
  t.check({t.node("Where", {test, t.scalar(7), x})}, "activation activation");

  // A reader between the two nodes keeps the guard out of its producer's step.
  Trial u(random);
  const ValueId sum = u.node("Add", {u.plain({3, 37}), u.plain({3, 37})});
  const ValueId other_test = u.node("IsNaN", {sum});
  const ValueId negated = u.node("Neg", {sum});
  u.check({negated, u.node("Where", {other_test, u.scalar(7), sum})},
          "arithmetic activation activation");
}

TEST_CASE("plain arithmetic keeps its exact rounding") {
  std::mt19937 random(4);
  Trial t(random);
  const ValueId scaled = t.node("Div", {t.plain({999}, -50, 50), t.scalar(0.49f)});
  t.check({t.node("Add", {scaled, t.scalar(3)})}, "arithmetic arithmetic", 0);
}

/// The shape with some axes set to 1 and some leading ones dropped.
Shape broadcastable(std::mt19937& random, const Shape& shape) {
  Shape result;
  for (size_t i = one_of(random, {0, 0, 1, 2}); i < shape.size(); ++i) {
    result.push_back(pick(random, 0, 2) ? shape[i] : 1);
  }
  return result;
}

Shape random_shape(std::mt19937& random) {
  Shape shape;
  for (int64_t rank = pick(random, 0, 4); rank > 0; --rank) {
    shape.push_back(one_of(random, {1, 2, 3, 5, 18}));
  }
  return shape;
}

TEST_CASE("arithmetic broadcasts in either layout") {
  std::mt19937 random(5);
  const char* types[] = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu"};
  for (int round = 0; round < 240; ++round) {
    CAPTURE(round);
    const std::string type = types[round % std::size(types)];
    const Shape shape = random_shape(random);
    Trial t(random);
    std::vector inputs{t.either_layout(type == "PRelu" ? shape : broadcastable(random, shape)),
                       t.either_layout(broadcastable(random, shape))};
    if (type == "Sum") inputs.push_back(t.weights(broadcastable(random, shape)));
    t.check({t.node(type, inputs)}, "arithmetic", 1e-6);
  }
}

TEST_CASE("Where broadcasts in either layout") {
  std::mt19937 random(6);
  for (int round = 0; round < 40; ++round) {
    CAPTURE(round);
    const Shape shape = round == 0 ? Shape{3, 700} : random_shape(random);
    Trial t(random);
    const ValueId condition = t.node("Less", {t.plain(broadcastable(random, shape)), t.scalar(0)});
    t.check({t.node("Where", {condition, t.either_layout(shape),
                              t.either_layout(broadcastable(random, shape))})},
            "compare where", 0);
  }
}

TEST_CASE("BatchNormalization fuses its activation") {
  std::mt19937 random(7);
  for (const Shape& shape : {Shape{4, 19}, {2, 3, 50}, {2, 35, 20, 21}}) {
    for (const char* activation : {"Relu", "Tanh"}) {
      Trial t(random);
      t.check({t.node(activation, {t.batch_norm(t.either_layout(shape), shape[1])})}, "batch_norm");
    }
  }
}

TEST_CASE("Sum, Mean and Max take any number of inputs") {
  std::mt19937 random(20);
  for (const char* type : {"Sum", "Mean", "Max"}) {
    for (const int count : {2, 4, 7}) {
      Trial t(random);
      std::vector<ValueId> inputs;
      for (int i = 0; i < count; ++i) {
        inputs.push_back(t.either_layout({2, one_of(random, {1, 19}), one_of(random, {1, 5}), 6}));
      }
      t.check({t.node("Relu", {t.node(type, inputs)})}, "arithmetic");
    }
  }
}

TEST_CASE("comparisons match the reference, ties included") {
  std::mt19937 random(21);
  for (const char* type : {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}) {
    for (const Shape& other : {Shape{2, 19, 3, 40}, Shape{1, 19, 1, 1}, Shape{40}}) {
      INFO(std::string(type), " ", to_string(other));
      Trial t(random);
      const ValueId a = t.node("Round", {t.either_layout({2, 19, 3, 40})});
      const ValueId b = t.node("Round", {t.plain(other)});
      const ValueId test = pick(random, 0, 1) ? t.node(type, {a, b}) : t.node(type, {b, a});
      t.check({t.node("Where", {test, t.scalar(1), t.scalar(2)})},
              "activation activation compare where", 0);
    }
  }
}

}  // namespace
}  // namespace octet::test
