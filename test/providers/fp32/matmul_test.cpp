#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("Gemm matches the reference") {
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    CAPTURE(round);
    const int64_t m = pick(random, 1, round % 10 == 0 ? 600 : 20);
    const int64_t k = pick(random, 1, round % 10 == 1 ? 1200 : 40);
    const int64_t n = pick(random, 1, 140);
    const int64_t transpose_a = pick(random, 0, 1);
    const int64_t transpose_b = pick(random, 0, 1);
    const Shape b = transpose_b ? Shape{n, k} : Shape{k, n};
    Trial t(random);
    std::vector inputs{t.plain(transpose_a ? Shape{k, m} : Shape{m, k}),
                       pick(random, 0, 1) ? t.weights(b) : t.plain(b)};
    const int64_t bias = pick(random, 0, 4);
    if (bias == 1) inputs.push_back(t.weights({1, n}));
    if (bias == 2) inputs.push_back(t.scalar(2));
    if (bias == 3) inputs.push_back(t.plain({n}));
    if (bias == 4) inputs.push_back(t.plain({m, n}));
    const ValueId y = t.node("Gemm", inputs,
                             {{"transA", transpose_a},
                              {"transB", transpose_b},
                              {"alpha", round % 3 == 0 ? -0.7f : 1.f},
                              {"beta", bias < 3 ? 0.5f : 1.f}});
    t.check({t.node("Relu", {y})}, "matmul");
  }
}

TEST_CASE("a few rows meet a wide matrix as they would among many") {
  std::mt19937 random(7);
  for (int round = 0; round < 30; ++round) {
    CAPTURE(round);
    const int64_t rows = pick(random, 1, 5);
    const int64_t depth = pick(random, 1, round % 5 == 0 ? 700 : 90);
    const int64_t columns = one_of(random, {64, 256, 257, 512, pick(random, 60, 700)});
    Trial t(random);
    ValueId y = t.node("MatMul", {t.plain({rows, depth}), t.weights({depth, columns})});
    if (round % 2 == 0) y = t.node("Add", {y, t.weights({columns})});
    if (round % 3 == 0) y = t.node("Add", {y, t.plain({rows, columns})});
    if (round % 4 != 0) y = t.node(round % 4 == 1 ? "Relu" : "Gelu", {y});
    t.check({y}, "matmul");
    t.check_batch_independence(y);
  }
}

TEST_CASE("MatMul broadcasts its batches") {
  std::mt19937 random(2);
  const std::pair<Shape, Shape> shapes[] = {
      {{2, 3, 9, 17}, {17, 70}},    {{2, 3, 9, 17}, {2, 3, 17, 5}},
      {{2, 1, 9, 17}, {3, 17, 33}}, {{9, 17}, {4, 17, 20}},
      {{17}, {2, 17, 20}},          {{17}, {17, 20}},
      {{5, 17}, {1, 1, 17, 3}},     {{7, 600, 4}, {7, 4, 65}}};
  for (const auto& [a, b] : shapes) {
    const std::string description = to_string(a) + " by " + to_string(b);
    INFO(description);
    for (const bool constant : {false, true}) {
      Trial t(random);
      t.check({t.node("MatMul", {t.plain(a), constant ? t.weights(b) : t.plain(b)})}, "matmul");
    }
  }
}

TEST_CASE("MatMul fuses a bias, a residual and GELU") {
  std::mt19937 random(3);
  Trial t(random);
  ValueId y = t.node("MatMul", {t.plain({2, 11, 30}), t.weights({30, 75})});
  y = t.node("Add", {t.node("Add", {t.weights({75}), y}), t.plain({2, 11, 75})});
  t.check({t.node("Gelu", {y})}, "matmul");
}

TEST_CASE("a constant added after a Gemm with a variable bias is kept") {
  std::mt19937 random(4);
  Trial t(random);
  const ValueId y = t.node("Gemm", {t.plain({3, 8}), t.weights({8, 5}), t.plain({5})});
  t.check({t.node("Add", {y, t.weights({5})})}, "matmul arithmetic");
}

TEST_CASE("a matrix times a vector matches the reference") {
  std::mt19937 random(5);
  for (const int64_t depth : {1, 15, 33, 2100}) {
    Trial t(random);
    const ValueId a = t.plain({2, 9, depth});
    t.check({t.node("MatMul", {a, t.plain({depth})}), t.node("MatMul", {a, t.weights({depth, 1})})},
            "matrix_vector matrix_vector");
  }
}

}  // namespace
}  // namespace octet::test
