#include <doctest/doctest.h>

#include <array>
#include <limits>

#include "session/engine.h"
#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();

ValueId transposed(Trial& t, ValueId x, const Ints& permutation) {
  return t.node("Transpose", {x}, {{"perm", permutation}});
}

ValueId attend(Trial& t, ValueId scores, ValueId values) {
  return t.node("MatMul", {t.node("Softmax", {scores}), values});
}

/// True for the keys in [first, end) that are at most `reach` past the query.
ValueId visible(Trial& t, int64_t queries, int64_t keys, int64_t first, int64_t end,
                int64_t reach) {
  Tensor mask(DataType::Bool, {1, 1, queries, keys});
  for (int64_t i = 0; i < queries * keys; ++i) {
    const int64_t key = i % keys;
    static_cast<uint8_t*>(mask.data())[i] = first <= key && key < end && key <= i / keys + reach;
  }
  return t.feed(mask);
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

TEST_CASE("attention reads keys through Reshapes") {
  std::mt19937 random(2);
  for (const int64_t batch : {1, 2}) {
    Trial t(random);
    ValueId k = transposed(t, t.plain({batch, 11, 3, 8}), {0, 2, 1, 3});
    k = transposed(t, t.node("Reshape", {k, t.list({-1, 11, 8})}), {0, 2, 1});
    k = t.node("Reshape", {k, t.list({batch, 3, 8, 11})});
    const ValueId scores = t.node("MatMul", {t.plain({batch, 3, 5, 8}), k});
    t.check({attend(t, scores, t.plain({batch, 1, 11, 6}))}, "attention");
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

TEST_CASE("masks of every spelling may hide whole chunks of keys, and whole rows") {
  std::mt19937 random(7);
  for (int round = 0; round < 96; ++round) {
    CAPTURE(round);
    const int64_t queries = one_of(random, {1, 3, 4, 9, 70, 200});
    const int64_t keys = one_of(random, {3, 64, 65, 150, 210});
    const int64_t size = one_of(random, {4, 6, 32});
    const float fill = std::array{kHidden, kLowest, -1e9f, -2.f}[round % 4];
    Trial t(random);
    const ValueId mask =
        visible(t, pick(random, 0, 2) ? queries : 1, keys, one_of(random, {0, 0, 1, 70}),
                one_of(random, {2, 60, 300, 300}), one_of(random, {0, keys - queries, 300}));
    ValueId x = t.node("MatMul", {t.plain({1, 2, queries, size}),
                                  transposed(t, t.plain({1, 2, keys, size}), {0, 1, 3, 2})});
    if (pick(random, 0, 2) == 0) x = t.node("Add", {x, t.plain({2, queries, keys})});
    if (pick(random, 0, 1) == 0) x = t.node("Div", {x, t.scalar(2)});
    if (round % 3 == 0)
      x = t.node("Add", {x, t.node("Where", {mask, t.scalar(0), t.scalar(fill)})});
    if (round % 3 == 1) x = t.node("Where", {mask, x, t.scalar(fill)});
    if (round % 3 == 2) x = t.node("Where", {t.node("Not", {mask}), t.scalar(fill), x});
    ValueId p = t.node("Softmax", {x});
    if (fill == kHidden) p = t.node("Where", {t.node("IsNaN", {p}), t.scalar(0), p});
    t.check({t.node("MatMul", {p, t.plain({1, 2, keys, one_of(random, {5, 16, 83})})})},
            "attention");
  }
}

TEST_CASE("attention takes joint projections, heads joined with the batch, and a soft cap") {
  std::mt19937 random(8);
  for (const bool gathers : {false, true}) {
    Trial t(random);
    const ValueId joint = transposed(t, t.plain({2, 9, 3, 4, 8}), {2, 0, 3, 1, 4});
    std::vector parts = t.node_with_outputs(3, "Split", {joint, t.list({1, 1, 1})});
    for (int64_t i = 0; i < 3; ++i) {
      if (gathers) parts[i] = t.node("Gather", {joint, t.constant(make_scalar(i - 3))});
      parts[i] = t.node("Reshape", {parts[i], t.list({8, 9, 8})});
    }
    ValueId x = t.node("MatMul", {parts[0], transposed(t, parts[1], {0, 2, 1})});
    x = t.node("Mul", {t.node("Tanh", {t.node("Div", {x, t.scalar(3)})}), t.scalar(3)});
    x = t.node("Add", {t.node("Reshape", {x, t.list({2, 4, 9, 9})}), t.plain({2, 1, 9, 9})});
    x = attend(t, t.node("Reshape", {x, t.list({8, 9, 9})}), parts[2]);
    t.check({transposed(t, t.node("Reshape", {x, t.list({2, 4, 9, 8})}), {0, 2, 1, 3})},
            "attention");
  }
}

TEST_CASE("a decoder copies its cache once, and does not repeat its grouped heads") {
  std::mt19937 random(9);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    const int64_t batch = pick(random, 1, 2), group = one_of(random, {1, 2, 3, 4, 18});
    const int64_t tokens = one_of(random, {1, 1, 2, 20}), past = one_of(random, {0, 5, 130});
    const int64_t keys = past + tokens;
    Trial t(random);
    std::vector<ValueId> outputs;
    const auto cached = [&] {
      const ValueId fresh = transposed(t, t.plain({batch, tokens, 2, 16}), {0, 2, 1, 3});
      outputs.push_back(
          t.node("Concat", {t.plain({batch, 2, past, 16}), fresh}, {{"axis", int64_t{-2}}}));
      const ValueId repeated = t.node("Expand", {t.node("Unsqueeze", {outputs.back(), t.list({2})}),
                                                 t.list({1, 1, group, 1, 1})});
      return t.node("Reshape", {repeated, t.list({batch, 2 * group, keys, 16})});
    };
    const ValueId k = transposed(t, cached(), {0, 1, 3, 2});
    const ValueId v = cached();
    const ValueId mask = t.node("Slice", {visible(t, tokens, keys + 3, 0, keys, past), t.list({0}),
                                          t.list({keys}), t.list({3})});
    const ValueId scores = t.node("MatMul", {t.plain({batch, 2 * group, tokens, 16}), k});
    const ValueId bias = t.node("Where", {mask, t.scalar(0), t.scalar(kHidden)});
    outputs.push_back(attend(t, t.node("Add", {scores, bias}), v));
    t.check(outputs, "append append attention");
  }
}

TEST_CASE("the Attention operator takes a cache of either kind, a short mask and a soft cap") {
  std::mt19937 random(10);
  for (int round = 0; round < 36; ++round) {
    CAPTURE(round);
    const int64_t queries = one_of(random, {1, 2, 30});
    const bool grows = round % 2 == 0;
    const int64_t past = grows ? one_of(random, {0, 3, 70}) : 0, keys = grows ? queries : 90;
    Trial t(random, 24);
    std::vector inputs{t.plain({2, 4, queries, 8}), t.plain({2, 2, keys, 8}),
                       t.plain({2, 2, keys, 5})};
    inputs.push_back(round % 3 ? ValueId::None : t.plain({queries, pick(random, 1, past + keys)}));
    inputs.push_back(grows ? t.plain({2, 2, past, 8}) : ValueId::None);
    inputs.push_back(grows ? t.plain({2, 2, past, 5}) : ValueId::None);
    if (!grows)
      inputs.push_back(
          t.feed(make_tensor<int64_t>({2}, {pick(random, -1, 9), pick(random, 9, 95)})));
    const Attributes attributes{{"is_causal", pick(random, 0, 1)},
                                {"softcap", static_cast<float>(pick(random, 0, 2))}};
    t.check(t.node_with_outputs(grows ? pick(random, 1, 3) : 1, "Attention", inputs, attributes),
            "attention");
  }
}

TEST_CASE("causal queries are the last of the tokens that are not padding") {
  GraphBuilder b(24);
  const std::vector feeds = {make_tensor<float>({1, 1, 2, 1}, {0, 0}),
                             make_tensor<float>({1, 1, 4, 1}, {1, 3, 8, 100}),
                             make_tensor<int64_t>({1}, {3})};
  std::vector<ValueId> in;
  for (const Tensor& feed : feeds) in.push_back(b.input(feed.type(), feed.shape()));
  const ValueId none = ValueId::None;
  const Graph graph = b.finish({b.node("Attention", {in[0], in[1], in[1], none, none, none, in[2]},
                                       {{"is_causal", int64_t{1}}})});
  for (const bool optimize : {false, true}) {
    const Tensor result = Engine(graph, {.threads = 1, .optimize = optimize}).run(feeds)[0];
    CHECK(max_difference(result, make_tensor<float>({1, 1, 2, 1}, {2, 4})) < 1e-6);
  }
}

TEST_CASE("a token's attention has the same bits alone as in a prompt") {
  std::mt19937 random(11);
  constexpr int64_t kTokens = 140, kSize = 24;
  GraphBuilder b(23);
  std::vector<ValueId> in;
  for (int i = 0; i < 3; ++i) in.push_back(b.input(DataType::Float32, {1, 1, -1, kSize}));
  const Graph whole = b.finish({b.node("Attention", in, {{"is_causal", int64_t{1}}})});
  const Graph single = b.finish({b.node("Attention", in)});
  const Tensor x = random_floats(random, {1, 1, kTokens, kSize}, -2, 2);
  const Tensor y = random_floats(random, x.shape());
  const auto part = [](const Tensor& all, int64_t first, int64_t count) {
    return Tensor::view(all.values<float>().data() + first * kSize, {1, 1, count, kSize});
  };
  for (const Isa isa : supported_isas()) {
    const Tensor prompt = Engine(whole, {.threads = 1, .isa = isa}).run(std::vector{y, x, y})[0];
    const Engine engine(single, {.threads = 1, .isa = isa});
    for (int64_t i = 0; i < kTokens; ++i) {
      const std::vector feeds{part(y, i, 1), part(x, 0, i + 1), part(y, 0, i + 1)};
      CHECK(max_difference(engine.run(feeds)[0], part(prompt, i, 1)) == 0);
    }
  }
}

}  // namespace
}  // namespace octet::test
