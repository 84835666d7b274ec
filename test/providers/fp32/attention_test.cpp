#include <doctest/doctest.h>

#include <limits>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

ValueId transposed(Trial& t, ValueId x, const Ints& permutation) {
  return t.node("Transpose", {x}, {{"perm", permutation}});
}

ValueId attend(Trial& t, ValueId scores, ValueId values) {
  return t.node("MatMul", {t.node("Softmax", {scores}), values});
}

TEST_CASE("attention is one step, with the Transposes around its heads") {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    CAPTURE(round);
    const int64_t batch = pick(random, 1, 2);
    const int64_t heads = one_of(random, {1, 2, 7});
    const int64_t queries = one_of(random, {1, 5, 50});
    const int64_t keys = one_of(random, {1, 9, 70});
    const int64_t depth = one_of(random, {1, 8, 19});
    Trial t(random);
    ValueId q = transposed(t, t.plain({batch, queries, heads, depth}), {0, 2, 1, 3});
    ValueId k = transposed(t, t.plain({batch, keys, heads, depth}), {0, 2, 3, 1});
    const ValueId v =
        transposed(t, t.plain({batch, keys, heads, pick(random, 1, 20)}), {0, 2, 1, 3});
    if (round % 2 == 0) {
      q = t.node("Mul", {q, t.scalar(0.7f)});
      k = t.node("Mul", {t.scalar(0.6f), k});
    }
    ValueId scores = t.node("MatMul", {q, k});
    if (round % 2 == 1) scores = t.node("Div", {scores, t.scalar(3)});
    if (round % 3 == 0) scores = t.node("Add", {scores, t.plain({batch, 1, 1, keys})});
    if (round % 3 == 1) scores = t.node("Add", {t.plain({queries, keys}), scores});
    t.check({transposed(t, attend(t, scores, v), {0, 2, 1, 3})}, "attention");
  }
}

TEST_CASE("attention reads keys through Reshapes where strides allow") {
  std::mt19937 random(2);
  for (const int64_t batch : {1, 2}) {
    Trial t(random);
    ValueId k = transposed(t, t.plain({batch, 11, 3, 8}), {0, 2, 1, 3});
    k = transposed(t, t.node("Reshape", {k, t.list({-1, 11, 8})}), {0, 2, 1});
    k = t.node("Reshape", {k, t.list({batch, 3, 8, 11})});
    const ValueId scores = t.node("MatMul", {t.plain({batch, 3, 5, 8}), k});
    t.check({attend(t, scores, t.plain({batch, 1, 11, 6}))},
            batch == 1 ? "attention" : "transpose attention");
  }
}

TEST_CASE("attention takes inputs that lie channels-last") {
  std::mt19937 random(3);
  Trial t(random);
  const ValueId scores =
      t.node("MatMul", {t.channels_last({2, 6, 9}), t.channels_last({2, 9, 21})});
  const ValueId values = t.node("Mul", {t.channels_last({2, 21, 4}), t.scalar(2)});
  t.check({attend(t, scores, values)}, "arithmetic attention");
}

TEST_CASE("a guarded attention gives zeros for a query that is wholly masked") {
  std::mt19937 random(4);
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  Trial t(random);
  const ValueId mask =
      t.feed(make_tensor<float>({2, 3}, {0, kHidden, 0, kHidden, kHidden, kHidden}));
  const ValueId scores = t.node("MatMul", {t.plain({4, 2, 5}), t.plain({4, 5, 3})});
  const ValueId p = t.node("Softmax", {t.node("Add", {scores, mask})});
  const ValueId guarded = t.node("Where", {t.node("IsNaN", {p}), t.scalar(0), p});
  t.check({t.node("MatMul", {guarded, t.plain({4, 3, 7})})}, "attention");
}

TEST_CASE("attention weights that are an output are computed in full") {
  std::mt19937 random(5);
  Trial t(random);
  const ValueId p = t.node("Softmax", {t.node("MatMul", {t.plain({2, 4, 5}), t.plain({2, 5, 6})})});
  t.check({t.node("MatMul", {p, t.plain({2, 6, 3})}), p}, "matmul softmax matmul");
}

TEST_CASE("the Attention operator matches the reference") {
  std::mt19937 random(6);
  for (int round = 0; round < 36; ++round) {
    CAPTURE(round);
    const int64_t shared_heads = pick(random, 1, 2);
    const int64_t heads = shared_heads * pick(random, 1, 3);
    const int64_t queries = one_of(random, {1, 7, 50});
    const int64_t keys = one_of(random, {1, 2, 20});
    const int64_t size = one_of(random, {1, 17});
    Trial t(random, 23);
    const auto tokens = [&](int64_t count, int64_t length, int64_t width) {
      return t.plain(round % 2 ? Shape{2, length, count * width} : Shape{2, count, length, width});
    };
    std::vector inputs{tokens(heads, queries, size), tokens(shared_heads, keys, size),
                       tokens(shared_heads, keys, 5)};
    if (round % 3 == 1) inputs.push_back(t.plain({heads, queries, keys}));
    if (round % 3 == 2)
      inputs.push_back(t.node("Less", {t.plain({2, 1, queries, keys}), t.scalar(0)}));
    Attributes attributes{{"is_causal", pick(random, 0, 1)}};
    if (round % 2) {
      attributes.set("q_num_heads", heads);
      attributes.set("kv_num_heads", shared_heads);
    }
    t.check({t.node("Attention", inputs, attributes)},
            round % 3 == 2 ? "compare attention" : "attention");
  }
}

}  // namespace
}  // namespace octet::test
