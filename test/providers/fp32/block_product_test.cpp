// Block-quantized weights in each spelling, against the reference kernels.

#include <doctest/doctest.h>
#include <octet/error.h>

#include <algorithm>
#include <cmath>

#include "ops/passes/shape_table.h"
#include "runtime/aligned.h"
#include "runtime/memory_budget.h"
#include "session/engine.h"
#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

enum class Zeros { None, Packed, Floats };

struct NBits {
  int64_t depth;
  int64_t columns;
  int64_t bits = 4;
  int64_t block = 32;
  Zeros zeros = Zeros::None;
  int64_t level = 0;

  int64_t blocks() const { return divide_up(depth, block); }
  Shape codes() const { return {columns, blocks(), block * bits / 8}; }
  Attributes attributes() const {
    return {{"K", depth},
            {"N", columns},
            {"bits", bits},
            {"block_size", block},
            {"accuracy_level", level}};
  }

  ValueId add(Trial& t, std::mt19937& random, ValueId x, ValueId groups = ValueId::None) const {
    const auto bytes = [&](const Shape& shape) {
      return t.constant(random_bytes(random, DataType::UInt8, shape));
    };
    std::vector inputs{x, bytes(codes()), t.weights({columns * blocks()}), ValueId::None, groups};
    if (zeros == Zeros::Packed) inputs[3] = bytes({columns, divide_up(blocks() * bits, 8)});
    if (zeros == Zeros::Floats) inputs[3] = t.weights({columns, blocks()}, 0, 3);
    if (pick(random, 0, 1)) inputs.push_back(t.weights({columns}));
    return t.node("com.microsoft.MatMulNBits", inputs, attributes());
  }
};

NBits random_nbits(std::mt19937& random) {
  return {pick(random, 1, 330), pick(random, 1, 150), one_of(random, {2, 4, 4, 8}),
          one_of(random, {16, 32, 32, 64, 256}), static_cast<Zeros>(pick(random, 0, 2))};
}

int64_t random_rows(std::mt19937& random) { return one_of(random, {1, 2, 3, 4, 7, 13}); }

/// Rows that lose nothing by being rounded to int8 in blocks, whose scales differ.
Tensor roundable(std::mt19937& random, int64_t rows, const NBits& form) {
  Tensor x(DataType::Float32, {rows, form.depth});
  float* next = x.values<float>().data();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < form.depth; first += form.block) {
      const int64_t count = std::min(form.block, form.depth - first);
      const auto step = static_cast<float>(pick(random, 0, 5)) / 256;
      for (int64_t i = 0; i < count; ++i)
        next[i] = step * static_cast<float>(pick(random, -127, 127));
      next[pick(random, 0, count - 1)] = step * static_cast<float>(one_of(random, {-127, 127}));
      next += count;
    }
  }
  return x;
}

Tensor random_codes(std::mt19937& random, DataType type, const Shape& shape) {
  if (type == DataType::Int8 || type == DataType::UInt8) return random_bytes(random, type, shape);
  Tensor codes(type, shape);
  std::generate_n(static_cast<int8_t*>(codes.data()), codes.size(), [&] {
    return static_cast<int8_t>(type == DataType::Int4 ? pick(random, -8, 7) : pick(random, 0, 15));
  });
  return codes;
}

Tensor run_on(const Graph& graph, const Tensor& x, Isa isa, int threads = 1) {
  return Engine(graph, {.threads = threads, .isa = isa}).run(std::vector{x})[0];
}

TEST_CASE("MatMulNBits in fp32, with its epilogue") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    INFO("trial ", trial);
    const NBits form = random_nbits(random);
    const int64_t rows = trial == 0 ? 200 : random_rows(random);
    Trial t(random);
    ValueId y = form.add(t, random, t.plain({rows, form.depth}));
    if (trial % 3 == 0) y = t.node("Relu", {t.node("Add", {y, t.plain({rows, form.columns})})});
    t.check({y}, "block_matmul");
    t.check_batch_independence(y);
  }
}

TEST_CASE("MatMulNBits in int8") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 80; ++trial) {
    INFO("trial ", trial);
    NBits form = random_nbits(random);
    form.level = 4;
    Trial t(random);
    const int64_t rows = trial < 2 ? 200 : random_rows(random);
    const ValueId y = form.add(t, random, t.feed(roundable(random, rows, form)));
    t.check({y}, form.zeros == Zeros::Floats ? "block_matmul" : "block_matmul_int8");
    t.check_batch_independence(y);

    const Tensor x = random_floats(random, {rows, form.depth});
    const Graph graph = t.finish({y});
    const Tensor portable = run_on(graph, x, Isa::Portable);
    for (const Isa isa : supported_isas()) CHECK(identical(run_on(graph, x, isa, 3), portable));
  }
}

TEST_CASE("the largest codes and inputs overflow no integer sum") {
  for (const int64_t bits : {2, 4, 8}) {
    for (const int64_t block : {16, 32, 256}) {
      const NBits form{256, 16, bits, block, Zeros::None, 4};
      GraphBuilder net;
      const auto codes = std::vector<uint8_t>(form.codes().elements(), 255);
      const auto scales = std::vector<float>(16 * form.blocks(), 1);
      const Graph graph = net.finish({net.node(
          "com.microsoft.MatMulNBits",
          {net.input(DataType::Float32, {-1, 256}), net.constant(make_tensor(form.codes(), codes)),
           net.constant(make_tensor({16, form.blocks()}, scales))},
          form.attributes())});
      for (const Isa isa : supported_isas()) {
        for (const int64_t rows : {1, 5}) {
          for (const float value : {-127.F, 127.F}) {
            const Tensor x = make_tensor({rows, 256}, std::vector<float>(rows * 256, value));
            CHECK(run_on(graph, x, isa).values<float>().back() ==
                  256 * value * static_cast<float>((1 << (bits - 1)) - 1));
          }
        }
      }
    }
  }
}

TEST_CASE("a row that is not finite is rounded to NaN, and spoils no other") {
  std::mt19937 random(3);
  Trial t(random);
  const Graph graph =
      t.finish({NBits{40, 9, 4, 32, Zeros::None, 4}.add(t, random, t.plain({4, 40}))});
  Tensor x = random_floats(random, {4, 40});
  x.values<float>()[3] = INFINITY;
  x.values<float>()[79] = NAN;
  std::fill_n(x.values<float>().begin() + 80, 40, 1e-37F);
  for (const Isa isa : supported_isas()) {
    const Tensor y = run_on(graph, x, isa);
    for (size_t i = 0; i < y.size(); ++i) CHECK(std::isnan(y.values<float>()[i]) == (i < 18));
  }
}

TEST_CASE("g_idx keeps the kernel if it only reorders the depth") {
  std::mt19937 random(4);
  const NBits form{100, 21, 4, 16, Zeros::Packed};
  std::vector<int32_t> groups(form.depth);
  for (size_t k = 0; k < groups.size(); ++k) groups[k] = static_cast<int32_t>(k / 16);
  const auto check = [&](const std::string& kernels) {
    Trial t(random);
    t.check({form.add(t, random, t.plain({3, 100}), t.constant(make_tensor({100}, groups)))},
            kernels);
  };
  check("block_matmul");
  std::shuffle(groups.begin(), groups.end(), random);
  check("block_matmul");
  groups[0] = (groups[0] + 1) % 7;
  check("");
  groups[0] = 7;
  CHECK_THROWS_AS(check(""), Error);
}

TEST_CASE("MatMulBnb4, whose blocks may run on into the next column") {
  std::mt19937 random(5);
  for (const int64_t kind : {0, 1}) {
    for (const int64_t depth : {16, 37, 96, 320}) {
      const int64_t columns = pick(random, 1, 90);
      Trial t(random);
      const ValueId y = t.node(
          "com.microsoft.MatMulBnb4",
          {t.plain({kind == 0 ? 1 : 5, depth}),
           t.constant(random_bytes(random, DataType::UInt8, {divide_up(depth * columns, 2)})),
           t.weights({divide_up(depth * columns, 64)})},
          {{"K", depth}, {"N", columns}, {"block_size", 64}, {"quant_type", kind}});
      t.check({y}, depth % 16 == 0 ? "block_matmul" : "");
      t.check_batch_independence(y);
    }
  }
}

TEST_CASE("dequantized weights before MatMul, Gemm and Gather") {
  std::mt19937 random(6);
  enum Reader { MatMul, TransposeAndMatMul, Gemm, Gather };
  for (const DataType type : {DataType::Int4, DataType::UInt4, DataType::Int8, DataType::UInt8}) {
    for (const Reader reader : {MatMul, TransposeAndMatMul, Gemm, Gather}) {
      // -1 is one scale for all, and 0 one for each column.
      for (const int64_t block : {-1, 0, 48}) {
        if (reader == Gather && block <= 0) continue;
        const int64_t depth = pick(random, 130, 300);
        const int64_t columns = pick(random, 130, 150);
        const int64_t axis = reader == MatMul ? 0 : 1;
        const Shape shape = axis == 0 ? Shape{depth, columns} : Shape{columns, depth};
        Shape scales = block < 0 ? Shape{} : block == 0 ? Shape{columns} : shape;
        if (block > 0) scales[axis] = divide_up(depth, block);
        Trial t(random);
        const ValueId weights = t.node(
            "DequantizeLinear",
            {t.constant(random_codes(random, type, shape)), t.weights(scales, 0.5F, 1),
             pick(random, 0, 1) ? t.constant(random_codes(random, type, scales)) : ValueId::None},
            {{"axis", block > 0 ? axis : 1 - axis}, {"block_size", std::max<int64_t>(block, 0)}});
        if (reader == Gather) {
          const ValueId rows = t.feed(make_tensor<int64_t>({2, 2}, {0, -1, 17, 129}));
          t.check({t.node("Gather", {weights, rows})}, "block_gather", 0);
          continue;
        }
        const int64_t rows = random_rows(random);
        const ValueId x = t.plain({rows, depth});
        t.check({reader == Gemm
                     ? t.node("Gemm", {x, weights, t.plain({rows, columns})}, {{"transB", 1}})
                     : t.node("MatMul", {x, axis == 0 ? weights : t.node("Transpose", {weights})})},
                "block_matmul");
      }
    }
  }
}

TEST_CASE("a tied embedding is held once, at its stored size") {
  const NBits form{512, 2048, 4, 32, Zeros::None, 4};
  const size_t stored = form.codes().elements() + form.columns * form.blocks() * sizeof(float);
  const auto build = [&](const std::shared_ptr<MemoryBudget>& paying) {
    const BudgetScope scope(paying);
    std::mt19937 random(7);
    GraphBuilder net;
    const ValueId codes = net.constant(random_bytes(random, DataType::UInt8, form.codes()));
    const ValueId scales = net.constant(random_floats(random, {form.columns, form.blocks()}));
    const ValueId table =
        net.node("Reshape", {codes, net.constant(make_tensor<int64_t>({2}, {form.columns, -1}))});
    const ValueId x =
        net.node("com.microsoft.GatherBlockQuantized",
                 {table, net.input(DataType::Int32, {-1}), scales}, {{"block_size", 32}});
    return net.finish(
        {x, net.node("com.microsoft.MatMulNBits", {x, codes, scales}, form.attributes())});
  };
  const auto budget = std::make_shared<MemoryBudget>(0);
  const Engine engine(build(budget), {.threads = 1}, budget);
  const Engine reference(build(std::make_shared<MemoryBudget>(0)),
                         {.threads = 1, .optimize = false});
  const std::vector rows{make_tensor<int32_t>({2}, {2047, -5})};
  CHECK(identical(engine.run(rows)[0], reference.run(rows)[0]));
  CHECK(budget->used() >= stored);
  CHECK(budget->used() < stored * 5 / 4);
  CHECK_THROWS_AS(engine.run(std::vector{make_tensor<int32_t>({1}, {2048})}), Error);
}

}  // namespace
}  // namespace octet::test
