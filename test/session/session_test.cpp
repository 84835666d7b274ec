#include <algorithm>
#include <cmath>
#include <map>

#include "test/session/fixture.h"

namespace octet::test {
namespace {

TEST_CASE_FIXTURE(SessionFixture, "a session describes its model") {
  const Session session = open(small_network(false), {.threads = 2, .isa = Isa::Portable});
  REQUIRE(session.inputs().size() == 1);
  CHECK(session.inputs()[0].name == "x");
  CHECK(session.inputs()[0].type == DataType::Float32);
  CHECK(*session.inputs()[0].shape == Shape{-1, 8, -1, -1});
  CHECK(session.outputs().size() == 1);
  CHECK(session.metadata().at("purpose") == "test");
  CHECK(session.threads() == 2);
  CHECK(session.isa() == Isa::Portable);

  const std::vector<StepInfo> steps = session.profile(feed({1, 8, 6, 6}), 3);
  CHECK(*steps.back().output_shape == Shape{1, 10});
  int64_t multiply_adds = 0;
  double milliseconds = 0;
  for (const StepInfo& step : steps) {
    multiply_adds += step.multiply_adds;
    milliseconds += step.milliseconds;
  }
  CHECK(multiply_adds == 36 * 9 * 32 * (8 + 1 + 32) + 320);
  CHECK(milliseconds > 0);
}

TEST_CASE_FIXTURE(SessionFixture, "wrong inputs are named, and the session goes on working") {
  const Session session = open(small_network(false));
  const Feeds good = feed({1, 8, 5, 5});
  const Tensor expected = session.run(good)[0];
  const auto refuses = [&](const Feeds& feeds, const std::string& words) {
    check_error(ErrorCode::InvalidArgument, words, [&] { session.run(feeds); });
    CHECK(max_difference(session.run(good)[0], expected) == 0);
  };
  const Tensor& x = good[0].tensor;
  refuses({}, "input 'x' is missing");
  refuses({{"image", x}}, "no input 'image'; its inputs are 'x'");
  refuses({{"x", x}, {"x", x}}, "given twice");
  refuses({{"x", Tensor(DataType::Float64, x.shape())}}, "must be float32, but is float64");
  refuses(feed({8, 5, 5}), "must have shape ?x8x?x?, but has 8x5x5");
  refuses(feed({1, 5, 5, 8}), "must have shape ?x8x?x?, but has 1x5x5x8");
  refuses({{"x", Tensor::view(x.type(), x.shape(), nullptr)}}, "points to no memory");
  const char* odd = static_cast<const char*>(x.data()) + 1;
  refuses({{"x", Tensor::view(x.type(), {1, 8, 2, 2}, odd)}}, "not aligned");
}

TEST_CASE_FIXTURE(SessionFixture, "wrong options are refused") {
  const Graph graph = finish({node("Relu", {floats({2})})});
  const auto refuses = [&](const SessionOptions& options, const std::string& words) {
    check_error(ErrorCode::InvalidArgument, words, [&] { open(graph, options); });
  };
  refuses({.threads = -1}, "threads");
  refuses({.threads = 1 << 20}, "threads");
  refuses({.limits = {.max_nesting = 1 << 20}}, "max_nesting");
  refuses({.limits = {.max_loop_iterations = -1}}, "max_loop_iterations");
}

TEST_CASE_FIXTURE(SessionFixture, "an error in the middle of a run leaves the session working") {
  const ValueId index = input(DataType::Int64, {1});
  const ValueId table = constant(make_tensor<float>({3}, {5, 6, 7}));
  const Session session = open(finish({node("Neg", {node("Gather", {table, index})})}));
  const auto look_up = [&](int64_t i) { return session.run({{"x", Tensor::view(&i, {1})}})[0]; };
  for (const int64_t outside : {int64_t{3}, int64_t{-4}, INT64_MAX, INT64_MIN}) {
    CHECK_THROWS_WITH_AS(look_up(outside), doctest::Contains("Gather"), Error);
    CHECK(number_at(look_up(-1)) == -7);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "empty batches and values that are not finite are safe") {
  for (const bool quantized : {false, true}) {
    const Session session = open(SessionFixture().small_network(quantized));
    CHECK(session.run(feed({0, 8, 5, 5}))[0].shape() == Shape{0, 10});

    Feeds feeds = feed({2, 8, 5, 5});
    const std::vector<float> clean = to_floats(session.run(feeds)[0]);
    const std::span<float> pixels = feeds[0].tensor.values<float>();
    pixels[3] = NAN;
    pixels[50] = INFINITY;
    pixels[199] = -INFINITY;
    // The second image is untouched by the first.
    const std::vector<float> tainted = to_floats(session.run(feeds)[0]);
    CHECK(std::equal(clean.begin() + 10, clean.end(), tainted.begin() + 10));
  }
}

TEST_CASE_FIXTURE(SessionFixture, "shapes may change between runs, past the size of the cache") {
  const Graph graph = small_network(false);
  const Session session = open(graph);
  const Session reference = open(graph, {.threads = 1, .optimize = false});
  std::vector<Tensor> results;
  for (int64_t i = 0; i < 50; ++i) {
    const Feeds feeds = feed({1 + i % 2, 8, 1 + i % 5, 1 + i % 4});
    session.run(feeds, results);
    CHECK(max_difference(results[0], reference.run(feeds)[0]) < 1e-4);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "layers after a shape that depends on data are planned too") {
  const ValueId x = floats({6, 4});
  const ValueId sums = node("ReduceSum", {x, ints({1})}, {{"keepdims", int64_t{0}}});
  const ValueId rows = node("NonZero", {node("Greater", {sums, constant(make_scalar(0.0F))})});
  const ValueId kept = node("Gather", {x, node("Squeeze", {rows, ints({0})})});
  const Graph graph = finish({node("MatMul", {kept, noise({4, 3})}), sums});
  const Session session = open(graph);
  const Session reference = open(graph, {.threads = 1, .optimize = false});
  std::vector<Tensor> results;
  for (int i = 0; i < 10; ++i) {
    const Feeds feeds = i == 5 ? Feeds{{"x", Tensor(DataType::Float32, {6, 4})}} : feed({6, 4});
    session.run(feeds, results);
    const std::vector<float> row_sums = to_floats(results[1]);
    CHECK(results[0].shape()[0] ==
          std::count_if(row_sums.begin(), row_sums.end(), [](float sum) { return sum > 0; }));
    CHECK(max_difference(results[0], reference.run(feeds)[0]) < 1e-5);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "results never share memory with inputs, weights or each other") {
  const ValueId x = floats({2});
  const ValueId weights = constant(make_tensor<float>({2}, {8, 9}));
  const ValueId negated = node("Neg", {x});
  const Session session = open(finish({x, weights, negated, node("Flatten", {negated})}));
  const Feeds feeds{{"x", make_tensor<float>({2}, {1, 2})}};
  const std::vector<std::vector<float>> expected{{1, 2}, {8, 9}, {-1, -2}, {-1, -2}};
  for (int run = 0; run < 2; ++run) {
    std::vector<Tensor> results = session.run(feeds);
    for (size_t i = 0; i < expected.size(); ++i) {
      CHECK(to_floats(results[i]) == expected[i]);
      results[i].values<float>()[0] = 100;
    }
  }
}

TEST_CASE_FIXTURE(SessionFixture, "a result can be fed back while its vector is reused") {
  const Session session = open(finish({node("Transpose", {floats({2, 2})})}));
  std::vector<Tensor> results{make_tensor<float>({2, 2}, {1, 2, 3, 4})};
  for (int i = 0; i < 3; ++i) session.run({{"x", results[0]}}, results);
  CHECK(to_floats(results[0]) == std::vector<float>{1, 3, 2, 4});
}

TEST_CASE_FIXTURE(SessionFixture, "a run writes into the caller's memory") {
  const Session session = open(finish({node("Neg", {floats({2})})}));
  std::vector<float> mine(2);
  std::vector<Tensor> results{Tensor::view(mine.data(), {2})};
  session.run({{"x", make_tensor<float>({2}, {1, 2})}}, results);
  CHECK(mine == std::vector<float>{-1, -2});
}

struct Recorder : Observer {
  bool wants(const std::string& value) override { return only.empty() || value == only; }
  void observe(const std::string& value, const Tensor& tensor) override {
    CHECK(seen.emplace(value, tensor.clone()).second);
  }
  std::string only;
  std::map<std::string, Tensor> seen;
};

TEST_CASE_FIXTURE(SessionFixture, "an observer sees values once, in ONNX's layout") {
  const Graph graph = small_network(false);
  const Feeds feeds = feed({2, 8, 5, 4});
  Recorder plain;
  open(graph, {.threads = 1, .optimize = false, .observer = &plain}).run(feeds);
  CHECK(plain.seen.size() == graph.nodes.size() + 1);

  Recorder optimized;
  SUBCASE("all of them") {}
  SUBCASE("one that would be fused away") { optimized.only = graph[graph.nodes[0].output()].name; }
  open(graph, {.threads = 2, .observer = &optimized}).run(feeds);
  CHECK(optimized.seen.size() == (optimized.only.empty() ? plain.seen.size() : 1));
  for (const auto& [name, tensor] : optimized.seen) {
    CHECK(max_difference(tensor, plain.seen.at(name)) < 1e-4);
  }
}

TEST_CASE_FIXTURE(SessionFixture, "a run can be cancelled, and the next one is whole") {
  const Session session = open(small_network(true));
  const Feeds feeds = feed({1, 8, 5, 5});
  const Tensor expected = session.run(feeds)[0];
  int polls = 0;
  check_error(ErrorCode::Cancelled, "cancelled",
              [&] { session.run(feeds, {[&] { return ++polls == 3; }}); });
  CHECK(polls == 3);
  CHECK(max_difference(session.run(feeds)[0], expected) == 0);
}

}  // namespace
}  // namespace octet::test
