#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

ValueId cut(Trial& t, ValueId x, int64_t start, int64_t end, int64_t step = 1) {
  return t.node("Slice", {x, t.list({start}), t.list({end}), t.list({-1}), t.list({step})});
}

ValueId turn(Trial& t, ValueId a, ValueId b) {
  return t.node("Concat", {t.node("Neg", {b}), a}, {{"axis", int64_t{-1}}});
}

TEST_CASE("rotary positions are one step that keeps each node's rounding") {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    CAPTURE(round);
    const int64_t tokens = one_of(random, {1, 7}), pairs = one_of(random, {1, 3, 8, 21});
    const int64_t size = 2 * pairs;
    Trial t(random);
    const ValueId x =
        t.node("Transpose", {t.plain({2, tokens, 3, size})}, {{"perm", Ints{0, 2, 1, 3}}});
    ValueId turned = ValueId::None;
    if (round % 3 == 0) {
      turned = turn(t, cut(t, x, 0, pairs), cut(t, x, pairs, INT64_MAX));
    } else if (round % 3 == 1) {
      const std::vector halves =
          t.node_with_outputs(2, "Split", {x, t.list({pairs, pairs})}, {{"axis", int64_t{3}}});
      turned = turn(t, halves[0], halves[1]);
    } else {
      const auto column = [&](ValueId y) { return t.node("Unsqueeze", {y, t.list({-1})}); };
      const ValueId stacked = t.node(
          "Concat", {column(t.node("Neg", {cut(t, x, 1, size, 2)})), column(cut(t, x, 0, size, 2))},
          {{"axis", int64_t{-1}}});
      turned = t.node("Reshape", {stacked, t.list({2, 3, tokens, size})});
    }
    const ValueId plain = t.node("Mul", {x, t.plain({2, 1, tokens, size})});
    const ValueId crossed = t.node("Mul", {t.plain({tokens, size}), turned});
    t.check({round % 2 ? t.node("Add", {plain, crossed}) : t.node("Add", {crossed, plain})},
            "rotary", 0);
  }
}

TEST_CASE("rotary positions may turn the two members of the pairs apart, and then join them") {
  std::mt19937 random(4);
  for (int round = 0; round < 16; ++round) {
    CAPTURE(round);
    const int64_t tokens = one_of(random, {1, 7}), pairs = one_of(random, {1, 3, 8, 21});
    const bool interleaved = round & 1;
    Trial t(random);
    const ValueId x = t.plain({2, tokens, 3, 2 * pairs});
    const ValueId a = interleaved ? cut(t, x, 0, INT64_MAX, 2) : cut(t, x, 0, pairs);
    const ValueId b = interleaved ? cut(t, x, 1, INT64_MAX, 2) : cut(t, x, pairs, INT64_MAX);
    const ValueId cos = t.plain({tokens, 1, pairs}), sin = t.plain({tokens, 1, pairs});
    const auto times = [&](ValueId member, ValueId table) {
      return t.node("Mul",
                    pick(random, 0, 1) ? std::vector{member, table} : std::vector{table, member});
    };
    std::vector terms{times(b, cos), times(a, sin)};
    if (round & 2) std::swap(terms[0], terms[1]);
    std::vector parts{t.node("Sub", {times(a, cos), times(b, sin)}), t.node("Add", terms)};
    for (ValueId& part : parts) {
      if (interleaved) part = t.node("Unsqueeze", {part, t.list({-1})});
    }
    t.check({t.node("Concat", parts, {{"axis", int64_t{-1}}})}, "rotary", 0);
  }
}

TEST_CASE("halves that are not swapped are no rotation") {
  std::mt19937 random(2);
  Trial t(random);
  const ValueId x = t.plain({3, 8});
  const ValueId turned = turn(t, cut(t, x, 4, 8), cut(t, x, 0, 4));
  const ValueId plain = t.node("Mul", {x, t.plain({3, 8})});
  t.check({t.node("Add", {plain, t.node("Mul", {turned, t.plain({3, 8})})})},
          "slice slice activation concat arithmetic arithmetic arithmetic");
}

TEST_CASE("the RotaryEmbedding operator matches the reference") {
  std::mt19937 random(3);
  for (int round = 0; round < 32; ++round) {
    CAPTURE(round);
    const int64_t pairs = one_of(random, {1, 4, 11, 16}), size = 2 * pairs + pick(random, 0, 1) * 6;
    Trial t(random, 23);
    const Shape table = round & 1 ? Shape{9, pairs} : Shape{2, 2, pairs};
    std::vector inputs{t.plain(round & 2 ? Shape{2, 2, 3 * size} : Shape{2, 3, 2, size}),
                       t.plain(table), t.plain(table)};
    if (round & 1) inputs.push_back(t.feed(make_tensor<int64_t>({2, 2}, {8, 0, 3, 4})));
    const Attributes attributes{{"interleaved", int64_t{round >> 2 & 1}},
                                {"num_heads", int64_t{3}},
                                {"rotary_embedding_dim", 2 * pairs}};
    t.check({t.node("RotaryEmbedding", inputs, attributes)}, "rotary");
  }
}

}  // namespace
}  // namespace octet::test
