#include "test/session/fixture.h"
#include "test/session/heap.h"

namespace octet::test {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

struct LimitsFixture : SessionFixture {
  static void check_refused_unallocated(const std::function<void()>& action) {
    heap::take_largest_request();
    check_error(ErrorCode::LimitExceeded, "max_memory", action);
    CHECK(heap::take_largest_request() < kMebibyte);
  }

  /// A Loop whose body applies `step` to the value that it carries.
  static ValueId loop(GraphBuilder& outer, ValueId trips, ValueId start,
                      const std::function<ValueId(GraphBuilder&, ValueId)>& step,
                      bool may_break = false) {
    GraphBuilder body;
    const ValueId iteration = body.input(DataType::Int64, {});
    const ValueId condition = body.input(DataType::Bool, {});
    const ValueId carried = step(body, body.input(DataType::Float32, {-1}));
    const ValueId goes_on =
        may_break ? body.node("Equal", {iteration, iteration}) : body.node("Identity", {condition});
    return outer.node("Loop", {trips, outer.constant(make_scalar(true)), start},
                      {{"body", std::make_shared<const Graph>(body.finish({goes_on, carried}))}});
  }

  static ValueId increment(GraphBuilder& body, ValueId x) {
    return body.node("Add", {x, body.constant(make_scalar(1.0F))});
  }
  ValueId count(int64_t trips) { return constant(make_scalar(trips)); }

  const Feeds zero{{"x", Tensor(DataType::Float32, {1})}};
};

TEST_CASE_FIXTURE(LimitsFixture,
                  "a huge value is refused under the default limit before it is allocated") {
  const ValueId huge = node("Expand", {floats({1}), ints({1 << 20, 1 << 20})});
  const Session session = open(finish({node("ReduceSum", {huge})}));
  check_refused_unallocated([&] { session.run(zero); });
}

TEST_CASE_FIXTURE(LimitsFixture, "a huge constant is not folded at load") {
  const Graph graph = finish({node("ConstantOfShape", {ints({1 << 20, 1 << 20})})});
  check_refused_unallocated([&] { open(graph).run({}); });
}

TEST_CASE_FIXTURE(LimitsFixture,
                  "a size that comes from the data is refused before it is allocated") {
  const Session session = open(finish({node("ConstantOfShape", {input(DataType::Int64, {1})})}));
  const auto fill = [&](int64_t size) { return session.run({{"x", Tensor::view(&size, {1})}}); };
  check_refused_unallocated([&] { fill(int64_t{1} << 40); });
  CHECK(fill(5)[0].size() == 5);
}

TEST_CASE_FIXTURE(LimitsFixture, "values that fit one by one are refused together") {
  const ValueId x = floats({1});
  std::vector<ValueId> outputs;
  for (int64_t i = 0; i < 4; ++i)
    outputs.push_back(node("Expand", {x, ints({int64_t{kMebibyte / 4} + i})}));
  const Session session =
      open(finish(outputs), {.threads = 1, .limits = {.max_memory = 3 * kMebibyte}});
  check_refused_unallocated([&] { session.run(zero); });
  CHECK(open(finish(outputs), {.threads = 1, .limits = {.max_memory = 6 * kMebibyte}})
            .run(zero)
            .size() == 4);
}

TEST_CASE_FIXTURE(LimitsFixture, "weights count towards the limit") {
  const Graph graph = finish({node("Add", {floats({1}), noise({kMebibyte / 4})})});
  const auto run_within = [&](size_t bytes) {
    return open(graph, {.threads = 1, .limits = {.max_memory = bytes}}).run(zero);
  };
  check_error(ErrorCode::LimitExceeded, "max_memory", [&] { run_within(kMebibyte / 2); });
  check_error(ErrorCode::LimitExceeded, "max_memory", [&] { run_within(kMebibyte * 3 / 2); });
  CHECK(run_within(3 * kMebibyte)[0].size_bytes() == kMebibyte);
}

TEST_CASE_FIXTURE(LimitsFixture, "packed weights count too") {
  const Graph graph = finish({node("MatMul", {floats({1, 512}), noise({512, 512})})});
  const Tensor row(DataType::Float32, {1, 512});
  const auto run_within = [&](size_t bytes) {
    return open(graph, {.threads = 1, .limits = {.max_memory = bytes}}).run({{zero[0].name, row}});
  };
  check_error(ErrorCode::LimitExceeded, "max_memory", [&] { run_within(kMebibyte * 3 / 2); });
  CHECK(run_within(3 * kMebibyte)[0].size() == 512);
}

TEST_CASE_FIXTURE(LimitsFixture, "results that the caller keeps do not count") {
  const Session session = open(finish({node("Expand", {floats({1}), ints({kMebibyte / 4})})}),
                               {.threads = 1, .limits = {.max_memory = 2 * kMebibyte}});
  std::vector<Tensor> kept;
  for (int run = 0; run < 5; ++run) CHECK_NOTHROW(kept.push_back(session.run(zero)[0]));
}

TEST_CASE_FIXTURE(LimitsFixture, "a value that doubles in a loop meets the limit") {
  const auto twice = [](GraphBuilder& body, ValueId x) {
    return body.node("Concat", {x, x}, {{"axis", int64_t{0}}});
  };
  const Session session = open(finish({loop(*this, count(60), floats({1}), twice)}),
                               {.threads = 1, .limits = {.max_memory = kMebibyte}});
  check_refused_unallocated([&] { session.run(zero); });
}

TEST_CASE_FIXTURE(LimitsFixture, "a loop may take exactly its limit of iterations, in every run") {
  for (const bool may_break : {false, true}) {
    SessionFixture g;
    const Graph graph = g.finish(
        {loop(g, g.constant(make_scalar<int64_t>(50)), g.floats({1}), increment, may_break)});
    const Session session = open(graph, {.threads = 1, .limits = {.max_loop_iterations = 50}});
    for (int run = 0; run < 2; ++run) CHECK(number_at(session.run(zero)[0]) == 50);
    check_error(ErrorCode::LimitExceeded, "max_loop_iterations", [&] {
      open(graph, {.threads = 1, .limits = {.max_loop_iterations = 49}}).run(zero);
    });
  }
}

TEST_CASE_FIXTURE(LimitsFixture,
                  "a loop that cannot end in time is refused before its first iteration") {
  ValueId trips = ValueId::None;
  SUBCASE("without a trip count") {}
  SUBCASE("with a huge one") { trips = count(INT64_MAX); }
  const Session session = open(finish({loop(*this, trips, floats({1}), increment)}));
  int polls = 0;
  check_error(ErrorCode::LimitExceeded, "max_loop_iterations",
              [&] { session.run(zero, {[&] { return ++polls > 1; }}); });
}

TEST_CASE_FIXTURE(LimitsFixture, "nested loops share the limit") {
  const auto inner = [](GraphBuilder& body, ValueId x) {
    return loop(body, body.constant(make_scalar<int64_t>(10)), x, increment);
  };
  const Graph graph = finish({loop(*this, count(10), floats({1}), inner)});
  CHECK(
      number_at(open(graph, {.threads = 1, .limits = {.max_loop_iterations = 110}}).run(zero)[0]) ==
      100);
  check_error(ErrorCode::LimitExceeded, "max_loop_iterations", [&] {
    open(graph, {.threads = 1, .limits = {.max_loop_iterations = 109}}).run(zero);
  });
}

TEST_CASE_FIXTURE(LimitsFixture, "a loop whose body does nothing can be cancelled") {
  const auto nothing = [](GraphBuilder& /*body*/, ValueId x) { return x; };
  const Session session = open(finish({loop(*this, count(1000), floats({1}), nothing)}));
  int polls = 0;
  check_error(ErrorCode::Cancelled, "cancelled",
              [&] { session.run(zero, {[&] { return ++polls > 100; }}); });
}

TEST_CASE_FIXTURE(LimitsFixture, "the limit on nesting can be raised") {
  int depth = 0;
  const std::function<ValueId(GraphBuilder&, ValueId)> nest = [&](GraphBuilder& body, ValueId x) {
    return ++depth > 60 ? increment(body, x)
                        : loop(body, body.constant(make_scalar<int64_t>(1)), x, nest);
  };
  const Graph graph = finish({nest(*this, floats({1}))});
  check_error(ErrorCode::LimitExceeded, "limit of 30 (max_nesting)", [&] { open(graph); });
  CHECK(number_at(open(graph, {.threads = 1, .limits = {.max_nesting = 60}}).run(zero)[0]) == 1);
}

}  // namespace
}  // namespace octet::test
