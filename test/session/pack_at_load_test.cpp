#include "ops/passes/shape_table.h"
#include "runtime/memory_budget.h"
#include "session/engine.h"
#include "test/session/fixture.h"

namespace octet::test {
namespace {

constexpr size_t kWeightBytes = 300 * 500 * sizeof(float);

TEST_CASE_FIXTURE(SessionFixture, "a session holds a matrix once") {
  for (const int64_t transposed : {0, 1}) {
    const auto budget = std::make_shared<MemoryBudget>(0);
    const auto build = [&] {
      const BudgetScope scope(budget);
      SessionFixture net;
      const ValueId weights = net.noise(transposed ? Shape{500, 300} : Shape{300, 500});
      return net.finish(
          {net.node("Gemm", {net.floats({-1, 300}), weights}, {{"transB", transposed}})});
    };
    const Engine engine(build(), {.threads = 1}, budget);
    for (const int64_t rows : {1, 9}) engine.run(std::vector{random_floats(random, {rows, 300})});
    CHECK(budget->used() >= kWeightBytes);
    CHECK(budget->used() < kWeightBytes * 5 / 4);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "a signal's filters are held once, whatever its length") {
  const auto budget = std::make_shared<MemoryBudget>(0);
  const auto build = [](const std::shared_ptr<MemoryBudget>& paying) {
    const BudgetScope scope(paying);
    SessionFixture net;
    return net.finish({net.node("Conv", {net.floats({1, 60, -1}), net.noise({500, 60, 5})})});
  };
  const Engine engine(build(budget), {.threads = 1}, budget);
  const Engine reference(build(std::make_shared<MemoryBudget>(0)),
                         {.threads = 1, .optimize = false});
  for (const auto& [length, kernel] : {std::pair{20, "conv"}, {101, "winograd"}}) {
    const std::vector inputs{random_floats(random, {1, 60, length})};
    CHECK(std::ranges::any_of(engine.steps(inputs), [&, name = kernel](const StepInfo& step) {
      return step.kernel.starts_with(name);
    }));
    CHECK(max_difference(engine.run(inputs)[0], reference.run(inputs)[0]) < 1e-3);
  }
  // The arena is the rest.
  CHECK(budget->used() < kWeightBytes * 7 / 4);
}

TEST_CASE_FIXTURE(SessionFixture, "a step that cannot read the panels gets the matrix back") {
  for (const Isa isa : supported_isas()) {
    for (const int64_t transposed : {0, 1}) {
      SessionFixture net;
      const ValueId weights = net.noise(transposed ? Shape{203, 100} : Shape{100, 203});
      // A bias that is a column leaves the node to the reference kernel.
      const Graph graph = net.finish({net.node(
          "Gemm", {net.floats({5, 100}), weights, net.noise({5, 1})}, {{"transB", transposed}})});
      const std::vector inputs{random_floats(random, {5, 100})};
      const Engine engine(graph, {.threads = 1, .isa = isa});
      CHECK(engine.steps(inputs).back().provider == "reference");
      CHECK(identical(engine.run(inputs)[0],
                      Engine(graph, {.threads = 1, .optimize = false}).run(inputs)[0]));
    }
  }
}

TEST_CASE_FIXTURE(SessionFixture, "a session holds an int8 matrix once") {
  constexpr size_t kBytes = size_t{1200} * 1000;
  for (const Isa isa : supported_isas()) {
    const auto budget = std::make_shared<MemoryBudget>(0);
    const auto build = [&] {
      const BudgetScope scope(budget);
      SessionFixture net;
      const ValueId weights = net.constant(random_bytes(random, DataType::Int8, {1200, 1000}));
      const auto parts =
          net.node_with_outputs(3, "DynamicQuantizeLinear", {net.floats({-1, 1200})});
      return net.finish({net.node("MatMulInteger", {parts[0], weights, parts[2]})});
    };
    const Engine engine(build(), {.threads = 1, .isa = isa}, budget);
    for (const int64_t rows : {1, 9}) engine.run(std::vector{random_floats(random, {rows, 1200})});
    CHECK(budget->used() >= kBytes);
    CHECK(budget->used() < kBytes * 5 / 4);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "a step that cannot read int8 panels gets the matrix back") {
  for (const Isa isa : supported_isas()) {
    for (const DataType type : {DataType::UInt8, DataType::Int8}) {
      SessionFixture net;
      // A zero point that comes at run time leaves the node to the kernel for two variables.
      const Graph graph = net.finish(
          {net.node("MatMulInteger", {net.input(DataType::UInt8, {3, 259}),
                                      net.constant(random_bytes(random, type, {259, 261})),
                                      ValueId::None, net.input(type, {})})});
      const std::vector inputs{random_bytes(random, DataType::UInt8, {3, 259}),
                               random_bytes(random, type, {})};
      const Engine engine(graph, {.threads = 1, .isa = isa});
      CHECK(engine.steps(inputs).back().kernel.starts_with("variable_gemm"));
      CHECK(identical(engine.run(inputs)[0],
                      Engine(graph, {.threads = 1, .optimize = false}).run(inputs)[0]));
    }
  }
}

}  // namespace
}  // namespace octet::test
