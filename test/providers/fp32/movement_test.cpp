#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("Transpose matches the reference") {
  std::mt19937 random(1);
  const std::pair<Shape, Ints> cases[] = {{{70, 300}, {1, 0}},
                                          {{3, 41}, {1, 0}},
                                          {{41, 2}, {1, 0}},
                                          {{2, 9, 4, 18}, {0, 2, 1, 3}},
                                          {{2, 9, 4, 18}, {3, 1, 0, 2}},
                                          {{5, 17, 33}, {2, 1, 0}}};
  for (const auto& [shape, permutation] : cases) {
    const std::string description = to_string(shape);
    INFO(description);
    Trial t(random);
    t.check({t.node("Transpose", {t.plain(shape)}, {{"perm", permutation}})}, "transpose", 0);
  }
  Trial t(random);
  const ValueId image = t.node("Relu", {t.channels_last({2, 19, 5, 6})});
  t.check({t.node("Transpose", {image}, {{"perm", Ints{0, 3, 2, 1}}})}, "activation transpose", 0);
}

TEST_CASE("Concat and Split match the reference on every axis") {
  std::mt19937 random(2);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    const int64_t axis = round % 4;
    Shape shape{2, 5, 3, 18};
    Trial t(random);
    std::vector<ValueId> parts;
    for (const int64_t size : {1, 17, 2}) {
      shape[axis] = size;
      parts.push_back(t.either_layout(shape));
    }
    t.check({t.node("Concat", parts, {{"axis", axis}})}, "concat", 0);
    shape[axis] = 20;
    t.check(t.node_with_outputs(3, "Split", {t.plain(shape), t.list({1, 17, 2})}, {{"axis", axis}}),
            "split", 0);
  }
}

TEST_CASE("Slice matches the reference") {
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    CAPTURE(round);
    const int64_t step = one_of(random, {1, 1, 2, -1, -3});
    const int64_t axis = round % 4;
    Trial t(random);
    const bool channels_last = round / 4 % 2 == 1;
    const Shape shape{4, 21, 5, 19};
    const ValueId x = channels_last ? t.channels_last(shape) : t.plain(shape);
    const ValueId part = t.node(
        "Slice", {x, t.list({step > 0 ? 1 : -2}), t.list({step > 0 ? pick(random, 2, 30) : -30}),
                  t.list({axis}), t.list({step})});
    t.check({part}, channels_last && axis == 1 && step == 1 ? "in_place" : "slice", 0);
  }
}

TEST_CASE("Pad matches the reference") {
  std::mt19937 random(6);
  for (const std::string mode : {"constant", "edge", "reflect"}) {
    for (int round = 0; round < 12; ++round) {
      INFO(mode, " ", round);
      Ints pads;
      for (int i = 0; i < 8; ++i) pads.push_back(one_of(random, {0, 0, 1, 2}));
      pads[3] = 1;
      Trial t(random);
      const ValueId x = t.either_layout({3, one_of(random, {3, 20}), 4, 18});
      t.check({t.node("Pad", {x, t.list(pads), t.scalar(0.5f)}, {{"mode", mode}})}, "pad", 0);
    }
  }
}

TEST_CASE("a channel shuffle is one step, Concat included") {
  std::mt19937 random(3);
  for (const int64_t groups : {2, 3}) {
    for (const int64_t width : {3, 8, 29}) {
      Trial t(random);
      std::vector<ValueId> parts;
      for (int64_t g = 0; g < groups; ++g) parts.push_back(t.channels_last({2, width, 4, 5}));
      ValueId x = t.node("Concat", parts, {{"axis", int64_t{1}}});
      x = t.node("Reshape", {x, t.list({2, groups, width, 4, 5})});
      x = t.node("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3, 4}}});
      x = t.node("Relu", {t.node("Reshape", {x, t.list({2, -1, 4, 5})})});
      t.check({x}, groups == 2 ? "shuffle activation" : "concat shuffle activation", 0);
    }
  }
}

TEST_CASE("DepthToSpace and SpaceToDepth match the reference") {
  std::mt19937 random(4);
  for (int round = 0; round < 24; ++round) {
    CAPTURE(round);
    const int64_t block = pick(random, 2, 3);
    const int64_t channels = one_of(random, {1, 3, 20});
    Trial t(random);
    const ValueId deep =
        t.node("DepthToSpace", {t.either_layout({2, channels * block * block, 3, 7})},
               {{"blocksize", block}, {"mode", std::string(round % 2 ? "CRD" : "DCR")}});
    const ValueId wide =
        t.node("SpaceToDepth", {t.either_layout({2, channels, 2 * block, 5 * block})},
               {{"blocksize", block}});
    t.check({t.node("Abs", {deep}), wide}, "shuffle shuffle activation", 0);
  }
}

}  // namespace
}  // namespace octet::test
