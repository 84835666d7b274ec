#include "quant/correct/equalize.h"

#include <doctest/doctest.h>

#include <cmath>

#include "quant/driver/engine_factory.h"
#include "test/support/graph_builder.h"

namespace octet::quant {
namespace {

/// Two Convs with `activation` between, a squeeze-and-excite gate, a Concat and a classifier.
Graph network(const std::string& activation, std::mt19937& random) {
  test::GraphBuilder b;
  const auto constant = [&](const Shape& shape) {
    return b.constant(test::random_floats(random, shape));
  };
  const auto conv = [&](ValueId x, int64_t inputs, int64_t groups = 1) {
    return b.node("Conv", {x, constant({4, inputs / groups, 1, 1}), constant({4})},
                  {{"group", groups}});
  };
  const ValueId stem = conv(b.input(DataType::Float32, {1, 3, 5, 5}), 3);
  const ValueId x = activation == "Swish" ? b.node("Mul", {stem, b.node("Sigmoid", {stem})})
                                          : b.node(activation, {stem});
  const ValueId gate = b.node("Sigmoid", {conv(b.node("GlobalAveragePool", {x}), 4)});
  const ValueId sum = b.node("Add", {conv(b.node("Mul", {gate, x}), 4, 4), x});
  const ValueId both = b.node("Concat", {sum, conv(x, 4, 2)}, {{"axis", 1}});
  const ValueId features = b.node("Flatten", {b.node("GlobalAveragePool", {both})});
  return b.finish({b.node("Gemm", {features, constant({8, 6}), constant({6})})});
}

}  // namespace

TEST_CASE("any gains on the channel classes leave the outputs as they were") {
  for (const std::string activation : {"Relu", "LeakyRelu", "HardSwish", "Swish"}) {
    CAPTURE(activation);
    std::mt19937 random(1);
    Graph graph = network(activation, random);
    const Tensors input{test::random_floats(random, {1, 3, 5, 5}, -3, 3)};
    const EngineFactory engines(1, std::nullopt, {}, nullptr);
    StatisticsTable statistics;
    engines.watch(
        "", graph, std::span(&input, 1),
        {[](const std::string&) { return true; },
         [&](const std::string& value, const Tensor& t) { statistics.add(value, t, false); }});
    const Tensor expected = engines.engine(graph).run(input)[0];

    const Target target{parse_profile(builtin_profile("cpu"))};
    ChannelGains gains;
    for (const auto& [value, channels] : find_channel_classes(graph, statistics, target).values) {
      std::string steps;
      for (const size_t id : channels.classes) steps += static_cast<char>('0' + id * 5 % 23);
      if (steps.find_first_not_of('0') != std::string::npos) gains[graph[value].name] = steps;
    }
    CHECK(gains.size() >= 9);
    const size_t nodes = graph.nodes.size();
    apply_gains(graph, gains);
    CHECK(graph.nodes.size() == nodes + (activation.ends_with("Swish") ? 1 : 0));
    CHECK(test::max_difference(engines.engine(graph).run(input)[0], expected) < 1e-4);
  }
}

TEST_CASE("clipping at the peak is free only where the samples agree on that peak") {
  const LimitGrid grid{4};
  ChannelHistograms histograms(1, 2, grid);
  for (int i = 1; i <= 10; ++i) {
    const float scattered = static_cast<float>(i) / 10;
    histograms.add(make_tensor<float>({1, 2, 2}, {1, 0, scattered, 0}));
  }
  const std::vector<ChannelError> errors = histograms.errors(INFINITY);
  constexpr int kAtOne = 2 * kStepsPerOctave;
  CHECK(errors[0].rounded == 0.5);
  CHECK(errors[0].clipped[0][kAtOne + kStepsPerOctave] * 16 ==
        doctest::Approx(0.5 * 0.25).epsilon(0.03));
  CHECK(errors[1].clipped[0][kAtOne] > 4 * errors[0].clipped[0][kAtOne]);
  CHECK(errors[1].clipped[1][kAtOne] == 0);
  CHECK(histograms.errors(1)[1].clipped[0][kAtOne] == 0);
}

}  // namespace octet::quant
