#include <doctest/doctest.h>

#include <cmath>

#include "ops/passes/quantized_states.h"
#include "session/engine.h"
#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

/// Gate weights that keep the sums near 1, with a scale for each row.
ValueId gate_weights(Trial& trial, const Shape& shape) {
  const float unit = 1 / (1024 * std::sqrt(static_cast<float>(shape[2])));
  std::vector<float> scales(shape[1]);
  for (float& scale : scales) scale = unit * static_cast<float>(trial.between(4, 8));
  return trial.weights(random_bytes(trial.random, DataType::Int8, shape), scales, 1);
}

void check_random_cell(unsigned seed, const std::string& type) {
  Trial trial(seed);
  const bool lstm = type == "LSTM";
  const auto direction = trial.one_of<std::string>({"forward", "reverse", "bidirectional"});
  const int64_t ways = direction == "bidirectional" ? 2 : 1;
  const int64_t steps = trial.between(1, 5);
  const int64_t batch = trial.one_of({1, 2, 7, 50});
  const int64_t features = trial.one_of({1, 6, 35, 64});
  const int64_t hidden = trial.one_of({3, 16, 21, 33});
  const int64_t width = (lstm ? 4 : 3) * hidden;
  const int64_t layout = trial.between(0, 1);
  const auto floats = [&](int64_t outer, int64_t columns) {
    const Shape shape = layout ? Shape{batch, outer, columns} : Shape{outer, batch, columns};
    return trial.feed(random_floats(trial.random, shape));
  };
  const auto given = [&] { return trial.between(0, 1) == 1; };
  std::vector<int32_t> lengths(batch, static_cast<int32_t>(steps));
  for (int64_t i = 1; i < batch; ++i) lengths[i] = trial.between(0, static_cast<int>(steps));

  std::vector<ValueId> inputs = {
      floats(steps, features),
      gate_weights(trial, {ways, width, features}),
      gate_weights(trial, {ways, width, hidden}),
      given() ? trial.constant(random_floats(trial.random, {ways, 2 * width})) : ValueId::None,
      given() ? trial.constant(make_tensor({batch}, lengths)) : ValueId::None,
      given() ? floats(ways, hidden) : ValueId::None};
  if (lstm && given()) inputs.push_back(floats(ways, hidden));
  Attributes attributes = {{"hidden_size", hidden},
                           {"direction", direction},
                           {"layout", layout},
                           {kQuantizesStates, int64_t{1}}};
  if (!lstm) attributes.set("linear_before_reset", int64_t{trial.between(0, 1)});
  std::vector<ValueId> outputs = trial.node_with_outputs(lstm ? 3 : 2, type, inputs, attributes);
  if (trial.between(0, 3) == 0) outputs.erase(outputs.begin());
  trial.check(outputs, {lstm ? "lstm" : "gru", 0.01, 1});
}

TEST_CASE("LSTM and GRU follow the float cell to within the rounding of their inputs") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    check_random_cell(seed, seed % 2 == 0 ? "LSTM" : "GRU");
  }
}

TEST_CASE("a file that quantizes only a cell's weights gets float arithmetic") {
  for (const int64_t gates : {3, 4}) {
    Trial trial(1);
    const std::vector<Tensor> feeds = {random_floats(trial.random, {5, 2, 16})};
    const Graph graph =
        trial.finish({trial.node(gates == 4 ? "LSTM" : "GRU",
                                 {trial.feed(feeds[0]), gate_weights(trial, {1, gates * 8, 16}),
                                  gate_weights(trial, {1, gates * 8, 8})},
                                 {{"hidden_size", int64_t{8}}})});
    const Tensor exact = Engine(graph, {.threads = 1, .optimize = false}).run(feeds)[0];
    const Engine plain(graph, {.threads = 1});
    CHECK(plain.steps(feeds).back().reason == "the file quantizes only its weights");
    CHECK(max_difference(plain.run(feeds)[0], exact) < 1e-6);
    CHECK(Engine(with_quantized_states(graph), {.threads = 1}).steps(feeds).back().provider ==
          "int8");
  }
}

}  // namespace
}  // namespace octet::test
