#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

struct Cell {
  const char* type;
  const char* kernel;
  int64_t gates;
  size_t activations;
};
constexpr Cell kCells[] = {{"RNN", "rnn", 1, 1}, {"GRU", "gru", 3, 2}, {"LSTM", "lstm", 4, 3}};

TEST_CASE("recurrent layers match the reference") {
  const std::string ways[] = {"forward", "reverse", "bidirectional"};
  const std::string functions[] = {"Sigmoid",    "Tanh",   "Relu",      "HardSigmoid", "Softsign",
                                   "ScaledTanh", "Affine", "LeakyRelu", "Elu",         "Softplus"};
  std::mt19937 random(1);
  for (int round = 0; round < 108; ++round) {
    CAPTURE(round);
    const Cell& cell = kCells[round % 3];
    const int64_t directions = round / 3 % 3 == 2 ? 2 : 1;
    const int64_t layout = round / 9 % 2;
    const int64_t steps = pick(random, 1, 5);
    const int64_t batch = one_of(random, {1, 2, 7});
    const int64_t features = pick(random, 1, 20);
    const int64_t hidden = one_of(random, {1, 5, 16, 37});
    const int64_t rows = cell.gates * hidden;
    Attributes attributes = {{"direction", ways[round / 3 % 3]},
                             {"layout", layout},
                             {"linear_before_reset", pick(random, 0, 1)}};
    if (round >= 72) {
      std::vector<std::string> names(cell.activations * directions);
      for (std::string& name : names) name = functions[pick(random, 0, 9)];
      attributes.set("activations", names);
      attributes.set("activation_alpha", std::vector<float>(6, 0.3f));
      attributes.set("activation_beta", std::vector<float>(6, 0.6f));
      if (round % 2 == 0) attributes.set("clip", 0.7f);
    }

    Trial t(random);
    std::vector inputs{t.plain({layout ? batch : steps, layout ? steps : batch, features}),
                       t.weights({directions, rows, features}, -0.4f, 0.4f),
                       t.weights({directions, rows, hidden}, -0.2f, 0.2f)};
    const auto maybe = [&](ValueId value) {
      inputs.push_back(pick(random, 0, 2) > 0 ? value : ValueId::None);
    };
    std::vector<int32_t> lengths(batch);
    for (int32_t& length : lengths) length = static_cast<int32_t>(pick(random, 0, steps));
    maybe(t.weights({directions, 2 * rows}));
    maybe(t.feed(make_tensor({batch}, lengths)));
    const size_t states = cell.gates == 4 ? 2 : 1;
    for (size_t i = 0; i < states; ++i) {
      maybe(t.plain({layout ? batch : directions, layout ? directions : batch, hidden}));
    }
    t.check(t.node_with_outputs(1 + states, cell.type, inputs, attributes), cell.kernel, 1e-4);
  }
}

TEST_CASE("threads share the steps of a wide layer, and saturated gates stay finite") {
  std::mt19937 random(2);
  for (const Cell& cell : kCells) {
    Trial t(random);
    const int64_t rows = cell.gates * 250;
    t.check({t.node(cell.type, {t.plain({3, 1, 2}, -200, 200), t.weights({1, rows, 2}),
                                t.weights({1, rows, 250}, -0.1f, 0.1f)})},
            cell.kernel, 1e-4);
  }
}

}  // namespace
}  // namespace octet::test
