#include <doctest/doctest.h>

#include <limits>

#include "test/providers/int8/trial.h"

namespace octet::test {
namespace {

using Ints = std::vector<int64_t>;

ValueId transposed(Trial& t, ValueId x, const Ints& order, const Scale& scale) {
  return t.round_trip(t.node("Transpose", {x}, {{"perm", order}}), scale);
}

TEST_CASE("quantized attention is one step, with the Transposes around its heads") {
  for (unsigned seed = 0; seed < 72; ++seed) {
    CAPTURE(seed);
    Trial t(seed);
    const int64_t batch = t.between(1, 2), heads = t.between(1, 3);
    const int64_t queries = t.one_of({1, 7, 50, 100}), keys = t.one_of({1, 9, 64, 131});
    const int64_t size = t.one_of({1, 6, 32, 35}), width = t.one_of({1, 5, 32, 70});
    const auto split = [&](int64_t tokens, int64_t columns, const Ints& order) {
      const Scale scale = t.scale(1.F / 64);
      return transposed(t, t.activation({batch, tokens, heads, columns}, scale), order, scale);
    };
    const ValueId q = split(queries, size, {0, 2, 1, 3});
    const ValueId k = split(keys, size, {0, 2, 3, 1});
    const ValueId v = split(keys, width, {0, 2, 1, 3});
    const Shape mask = seed % 3 == 0 ? Shape{batch, 1, 1, keys} : Shape{queries, keys};
    const bool rounds_scores = seed % 2 == 0;
    const auto rounded = [&](ValueId x, float step) {
      return rounds_scores ? t.round_trip(x, {step, 120}) : x;
    };
    ValueId x = rounded(t.node("MatMul", {q, k}), 0.5F);
    x = rounded(t.node("Div", {x, t.constant(make_scalar(4.F))}), 0.25F);
    if (seed % 3 != 2) {
      const ValueId bias = rounds_scores ? t.activation(mask, {0.125F, 255})
                                         : t.feed(random_floats(t.random, mask, -20, 0));
      x = rounded(t.node("Add", {x, bias}), 0.5F);
    }
    const ValueId p = t.round_trip(t.node("Softmax", {x}), {1.F / 255, 0});
    const Scale out{1.F / 32, 128};
    const ValueId mixed = t.round_trip(t.node("MatMul", {p, v}), out);
    const ValueId joined = t.node("Transpose", {mixed}, {{"perm", Ints{0, 2, 1, 3}}});
    t.check({t.quantize(joined, out)}, {.kernel = "attention", .tolerance = 1, .steps = 1});
  }
}

TEST_CASE("quantized attention takes a flattened Softmax, a constant mask and a float result") {
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    Trial t(seed);
    const Scale weights{1.F / 256, 0};
    ValueId x = t.node("MatMul", {t.activation({2, 3, 5, 8}, t.scale(1.F / 128)),
                                  t.activation({2, 1, 8, 4}, t.scale(1.F / 128))});
    const float hidden = -std::numeric_limits<float>::infinity();
    x = t.node("Add", {x, t.constant(make_tensor<float>({4}, {0, hidden, 1, hidden}))});
    x = t.node("Softmax", {t.node("Flatten", {x}, {{"axis", int64_t{3}}})});
    x = t.node("Reshape", {t.round_trip(x, weights), t.integers({2, 3, 5, 4})});
    const ValueId v = t.activation({2, 1, 4, 9}, t.scale(1.F / 64));
    t.check({t.node("MatMul", {t.round_trip(x, weights), v})},
            {.kernel = "attention", .tolerance = 0.01, .steps = 1});
  }
}

}  // namespace
}  // namespace octet::test
