// A session that meets many shapes gives what a new session would for each, and matches few times.

#include <algorithm>

#include "ops/passes/shape_table.h"
#include "runtime/memory_budget.h"
#include "session/engine.h"
#include "test/session/fixture.h"
#include "test/support/random_graph.h"

namespace octet::test {
namespace {

using Tensors = std::vector<Tensor>;

std::string describe(const std::vector<StepInfo>& steps) {
  std::string text;
  for (const StepInfo& step : steps) {
    text += std::to_string(step.depth) + " " + step.name + " " + step.provider + " " + step.kernel +
            " " + to_string(step.output_shape.value_or(Shape())) + " " +
            std::to_string(step.multiply_adds) + "\n";
  }
  return text;
}

/// Runs every case on one engine, and compares it with a new one. Gives how often the one matched.
int64_t check_against_new_engines(const Graph& graph, const std::vector<Tensors>& cases) {
  const SessionOptions options{.thread_pool = make_thread_pool(2)};
  const Engine veteran(graph, options);
  for (const Tensors& inputs : cases) {
    INFO(to_string(inputs[0].shape()));
    const Engine novice(graph, options);
    Tensors expected;
    try {
      expected = novice.run(inputs);
    } catch (const Error& error) {
      CHECK_THROWS_WITH(veteran.run(inputs), error.what());
      continue;
    }
    CHECK(std::ranges::equal(veteran.run(inputs), expected, identical));
    CHECK(describe(veteran.steps(inputs)) == describe(novice.steps(inputs)));
  }
  return veteran.matchings();
}

struct Changing : SessionFixture {
  ValueId size_of(ValueId x, int64_t axis) {
    return node("Gather", {node("Shape", {x}), ints({axis})});
  }
  ValueId list(std::vector<ValueId> sizes) {
    return node("Concat", std::move(sizes), {{"axis", int64_t{0}}});
  }
  ValueId transpose(ValueId x, const Ints& order) {
    return node("Transpose", {x}, {{"perm", order}});
  }

  ValueId linear(ValueId x, bool quantized) {
    if (!quantized) return node("Add", {node("MatMul", {x, noise({16, 16})}), noise({16})});
    const std::vector<ValueId> q = node_with_outputs(3, "DynamicQuantizeLinear", {x});
    const ValueId sums = node(
        "MatMulInteger", {q[0], constant(random_bytes(random, DataType::Int8, {16, 16})), q[2]});
    const ValueId scale = node("Mul", {q[1], constant(make_scalar(0.01F))});
    return node("Add",
                {node("Mul", {node("Cast", {sums}, {{"to", int64_t{1}}}), scale}), noise({16})});
  }

  /// Causal self-attention on [batch, tokens, 16] as exporters write it, with the sizes read from
  /// shapes.
  ValueId attend(ValueId x, bool quantized) {
    const ValueId tokens = size_of(x, 1);
    const auto heads = [&](const Ints& order) {
      return transpose(
          node("Reshape", {linear(x, quantized), list({size_of(x, 0), tokens, ints({2, 8})})}),
          order);
    };
    const ValueId hidden = node("Expand", {constant(make_scalar(-1e9F)), list({tokens, tokens})});
    const ValueId mask = node("Trilu", {hidden, constant(make_scalar<int64_t>(1))});
    const ValueId scores =
        node("Add", {node("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})}), mask});
    const ValueId mixed = node("MatMul", {node("Softmax", {scores}), heads({0, 2, 1, 3})});
    const ValueId joined = node("Reshape", {transpose(mixed, {0, 2, 1, 3}), node("Shape", {x})});
    return node("LayerNormalization", {node("Add", {linear(joined, quantized), x}), noise({16})});
  }

  std::vector<Tensors> sentences(int count) {
    std::vector<Tensors> cases;
    for (int i = 0; i < count; ++i) {
      const auto batch = static_cast<int64_t>(1 + random() % 3);
      cases.push_back(
          {random_floats(random, {batch, static_cast<int64_t>(1 + random() % 40), 16})});
    }
    return cases;
  }
};

TEST_CASE_FIXTURE(Changing, "a transformer is matched a few times for any number of lengths") {
  for (const bool quantized : {false, true}) {
    const Graph graph = [&] {
      Changing net;
      return net.finish({net.attend(net.attend(net.floats({-1, -1, 16}), quantized), quantized)});
    }();
    CHECK(check_against_new_engines(graph, sentences(60)) <= 5);
  }
}

TEST_CASE_FIXTURE(Changing, "so is a convolutional network, for any number of image sizes") {
  for (const bool quantized : {false, true}) {
    std::vector<Tensors> cases;
    for (int i = 0; i < 40; ++i) {
      const auto size = [&](int most) { return static_cast<int64_t>(2 + random() % most); };
      cases.push_back({random_floats(random, {size(2) - 1, 8, size(20), size(20)})});
    }
    CHECK(check_against_new_engines(SessionFixture().small_network(quantized), cases) <= 3);
  }
}

TEST_CASE_FIXTURE(Changing, "so are the graph after a data-dependent shape, and the bodies of If") {
  const ValueId x = floats({-1, -1, 16});
  const ValueId first = node(
      "Gather",
      {node("Gather", {x, constant(make_scalar<int64_t>(0))}), constant(make_scalar<int64_t>(0))},
      {{"axis", int64_t{1}}});
  const ValueId kept = node("Compress", {x, node("Greater", {first, constant(make_scalar(-0.8F))})},
                            {{"axis", int64_t{1}}});
  const Graph tail = finish({attend(kept, false)});
  CHECK(check_against_new_engines(tail, sentences(60)) <= 12);

  Changing body;
  const auto branch =
      std::make_shared<const Graph>(body.finish({body.attend(body.floats({-1, -1, 16}), false)}));
  Changing outer;
  const ValueId y = outer.floats({-1, -1, 16});
  const ValueId positive = outer.node(
      "Greater",
      {outer.node("ReduceSum", {y}, {{"keepdims", int64_t{0}}}), outer.constant(make_scalar(0.F))});
  Graph choice = outer.finish(
      {outer.node("If", {positive, y}, {{"then_branch", branch}, {"else_branch", branch}})});
  choice.nodes.back().captures = 1;
  CHECK(check_against_new_engines(choice, sentences(60)) <= 12);

  for (const Graph& graph : {tail, choice}) {
    const std::vector<StepInfo> steps =
        Engine(graph, {.threads = 1}).steps(Tensors{random_floats(random, {2, 30, 16})}, 3);
    const auto attention = std::ranges::find_if(
        steps, [](const StepInfo& step) { return step.kernel.starts_with("attention"); });
    REQUIRE(attention != steps.end());
    CHECK(attention->depth == 1);
    CHECK(attention->milliseconds > 0);
  }
}

TEST_CASE_FIXTURE(Changing, "a growing cache with grouped heads is matched a few times") {
  const ValueId fresh = floats({-1, -1, 2, 8});
  const ValueId past = floats({-1, 2, -1, 8});
  const ValueId q = floats({-1, 6, -1, 8});
  const ValueId present =
      node("Concat", {past, transpose(fresh, {0, 2, 1, 3})}, {{"axis", int64_t{2}}});
  const ValueId repeated =
      node("Reshape", {node("Expand", {node("Unsqueeze", {present, ints({2})}), ints({3, 1, 1})}),
                       ints({0, 6, -1, 8})});
  const ValueId scores = node("MatMul", {q, transpose(repeated, {0, 1, 3, 2})});
  const Graph graph = finish({node("MatMul", {node("Softmax", {scores}), repeated}), present});
  std::vector<Tensors> cases;
  for (const int64_t batch : {2, 1}) {
    for (int64_t length = 0, tokens = 40; length < 80; length += tokens, tokens = 1) {
      cases.push_back({random_floats(random, {batch, tokens, 2, 8}),
                       random_floats(random, {batch, 2, length, 8}),
                       random_floats(random, {batch, 6, tokens, 8})});
    }
  }
  CHECK(check_against_new_engines(graph, cases) <= 4);
}

TEST_CASE_FIXTURE(Changing, "random graphs do not depend on the shapes that came before") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    RandomGraph sample = random_graph(seed, seed % 2 == 1);
    sample.graph[sample.graph.inputs[0]].shape.reset();
    std::vector<Tensors> cases;
    for (int i = 0; i < 6; ++i) {
      Shape shape = sample.input.shape();
      for (const size_t axis : {0, 2, 3}) {
        if (random() % 2 == 0) shape[axis] = static_cast<int64_t>(1 + random() % (2 * shape[axis]));
      }
      cases.push_back({random_floats(random, shape)});
    }
    check_against_new_engines(sample.graph, cases);
  }
}

TEST_CASE_FIXTURE(Changing, "a constant that follows from a shape is not kept for another") {
  const ValueId x = floats({-1, 4});
  const ValueId count = node("Cast", {size_of(x, 0)}, {{"to", int64_t{1}}});
  const Graph graph = finish({node("Mul", {x, node("Sigmoid", {node("Div", {x, count})})})});
  std::vector<Tensors> cases;
  for (const int64_t rows : {2, 3, 2, 5}) cases.push_back({random_floats(random, {rows, 4})});
  check_against_new_engines(graph, cases);
}

TEST_CASE_FIXTURE(Changing, "a cache of a fixed size that is also the result is updated in place") {
  for (const bool read_again : {false, true}) {
    Changing net;
    const ValueId past = net.floats({1, 6, 4});
    const ValueId places = net.constant(make_tensor<int64_t>({1, 2}, {0, 2}));
    const ValueId present = net.node("ScatterND", {past, places, net.floats({1, 4})});
    const Engine engine(
        net.finish({present, net.node("Sub", {present, read_again ? past : present})}),
        {.threads = 1});
    const Tensors inputs = {random_floats(random, {1, 6, 4}), random_floats(random, {1, 4})};
    const Tensor before = inputs[0].clone();
    const Tensors expected = engine.run(inputs);
    CHECK(identical(inputs[0], before));
    Tensors results = {inputs[0], {}};
    engine.run(inputs, results);
    CHECK(std::ranges::equal(results, expected, identical));
    CHECK((results[0].data() == inputs[0].data()) == !read_again);
  }
}

struct Budgeted : SessionFixture {
  /// Two products on [rows, 256], whose middle value lies in the arena.
  Graph wide_network() {
    const ValueId middle = node("Relu", {node("MatMul", {floats({-1, 8}), noise({8, 256})})});
    return finish({node("MatMul", {middle, noise({256, 2})})});
  }
  Tensors rows(int64_t count) { return {Tensor(DataType::Float32, {count, 8})}; }
};

TEST_CASE_FIXTURE(Budgeted, "memory taken for one huge input is given back after small ones") {
  const auto budget = std::make_shared<MemoryBudget>(0);
  const Engine engine(wide_network(), {.threads = 1}, budget);
  engine.run(rows(4));
  const size_t small = budget->used();
  engine.run(rows(32 << 10));
  CHECK(budget->used() > small + (32 << 20) - (1 << 20));
  for (int i = 0; i < 4; ++i) engine.run(rows(4));
  CHECK(budget->used() < small + (1 << 20));
}

TEST_CASE_FIXTURE(Budgeted, "what is only cached never makes a run fail") {
  // Each length has a shape value of a megabyte, and the limit has room for about three.
  const ValueId x = floats({-1, 1});
  const ValueId sizes = node("Concat", {node("Shape", {x}, {{"end", int64_t{1}}}), ints({1024})},
                             {{"axis", int64_t{0}}});
  const ValueId sum = node("Add", {x, node("Expand", {noise({1, 1}), sizes})});
  const Engine engine(finish({node("ReduceMax", {sum})}),
                      {.threads = 1, .limits = {.max_memory = 4 << 20}});
  for (int64_t count = 256; count < 290; ++count)
    CHECK_NOTHROW(engine.run(Tensors{Tensor(DataType::Float32, {count, 1})}));
  check_error(ErrorCode::LimitExceeded, "max_memory", [&] {
    engine.run(Tensors{Tensor(DataType::Float32, {2000, 1})});
  });
}

TEST_CASE_FIXTURE(Budgeted,
                  "the limit counts what a run needs, and not the values that are fused away") {
  const Engine engine(small_network(true), {.threads = 1, .limits = {.max_memory = 8000 << 10}});
  // One float activation of this input would take 8 MiB.
  CHECK_NOTHROW(engine.run(Tensors{Tensor(DataType::Float32, {4, 8, 128, 128})}));
}

TEST_CASE_FIXTURE(Budgeted, "a large result reuses the memory of one that was let go") {
  const Engine engine(finish({node("Relu", {floats({-1, 8})})}), {.threads = 1});
  const void* first = engine.run(rows(4000))[0].data();
  const std::vector<char> in_its_place(4000 * 32 * 5 / 4 + 80);
  const Tensor kept = engine.run(rows(4001))[0];
  CHECK(kept.data() == first);
  CHECK(engine.run(rows(4002))[0].data() != first);
}

}  // namespace
}  // namespace octet::test
