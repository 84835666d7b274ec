// Seeded random graphs, run with every optimization on each instruction set, against the same
// graphs run as written on the reference provider.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "session/engine.h"
#include "test/support/graph_builder.h"
#include "test/support/random_graph.h"

namespace octet::test {
namespace {

std::string describe_plan(const std::vector<StepInfo>& steps) {
  std::string text;
  for (const StepInfo& step : steps) {
    text += "\n  " + step.name + ": " + step.provider + " " + step.kernel;
    for (const std::string& op_type : step.ops) text += " " + op_type;
    if (step.output_shape) text += " " + to_string(*step.output_shape);
  }
  return text;
}

double float_tolerance(const Tensor& expected) {
  double largest = 1;
  for (const float value : expected.values<float>())
    largest = std::max<double>(largest, std::fabs(value));
  return 1e-4 * largest;
}

// Returns how many steps the provider took. OCTET_TEST_SEEDS asks for a longer search.
int64_t compare_random_graphs(bool quantized, const std::string& provider) {
  const char* asked = std::getenv("OCTET_TEST_SEEDS");
  const int seeds = asked ? std::atoi(asked) : 200;
  int64_t taken = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    const RandomGraph sample = random_graph(seed, quantized);
    const std::span inputs(&sample.input, 1);
    const auto expected = Engine(sample.graph, {.threads = 1, .optimize = false}).run(inputs);
    for (const Isa isa : supported_isas()) {
      INFO("seed ", seed, " on ", to_string(isa));
      const Engine engine(sample.graph, {.threads = 1 + seed % 3, .isa = isa});
      const std::vector<StepInfo> steps = engine.steps(inputs);
      INFO(describe_plan(steps));
      const std::vector<Tensor> actual = engine.run(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        CHECK(max_difference(actual[i], expected[i]) <=
              (quantized ? 0 : float_tolerance(expected[i])));
      }
      taken += std::count_if(steps.begin(), steps.end(),
                             [&](const StepInfo& step) { return step.provider == provider; });
    }
  }
  return taken;
}

TEST_CASE("random float graphs match the reference") {
  CHECK(compare_random_graphs(false, "fp32") > 0);
}

TEST_CASE("random quantized graphs match the reference exactly") {
  CHECK(compare_random_graphs(true, "int8") > 0);
}

}  // namespace
}  // namespace octet::test
