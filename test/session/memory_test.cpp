#include "runtime/memory_budget.h"
#include "session/engine.h"
#include "test/session/fixture.h"
#include "test/session/heap.h"

namespace octet::test {
namespace {

TEST_CASE_FIXTURE(SessionFixture, "a warm run allocates nothing, whichever cached plan it takes") {
  for (const bool quantized : {false, true}) {
    for (const int threads : {1, 2}) {
      const Session session = open(SessionFixture().small_network(quantized), {.threads = threads});
      const Feeds small = feed({1, 8, 7, 7});
      const Feeds large = feed({1, 8, 24, 20});
      std::vector<Tensor> results;
      const auto run_both = [&] {
        session.run(large, results);
        session.run(small, results);
      };
      const int64_t cold = heap::allocations();
      run_both();
      const int64_t warm = heap::allocations();
      run_both();
      const int64_t after = heap::allocations();
      CHECK(warm > cold);
      CHECK(after == warm);
    }
  }
}

TEST_CASE_FIXTURE(SessionFixture, "memory stays flat over 100,000 runs") {
  const ValueId product = node("MatMul", {floats({1, 4}), noise({4, 4})});
  const Session session = open(finish({product, node("NonZero", {product})}));
  const Feeds feeds = feed({1, 4});
  session.run(feeds);
  const int64_t before = heap::live_bytes();
  for (int run = 0; run < 100'000; ++run) session.run(feeds);
  const int64_t after = heap::live_bytes();
  CHECK(after == before);
}

TEST_CASE_FIXTURE(SessionFixture, "memory stays flat over 1,000 shapes") {
  for (const bool quantized : {false, true}) {
    const Session session = open(SessionFixture().small_network(quantized));
    std::vector<Shape> shapes;
    for (int64_t area = 1; shapes.size() < 1000; ++area) {
      for (int64_t batch = 1; batch <= area; ++batch) {
        for (int64_t height = 1; height <= area / batch; ++height) {
          if (area % (batch * height) == 0)
            shapes.push_back({batch, 8, height, area / batch / height});
        }
      }
    }
    // The largest come first, so that any growth is a leak.
    int64_t settled = 0;
    for (size_t i = 0; i < shapes.size(); ++i) {
      session.run(feed(shapes[shapes.size() - 1 - i]));
      if (i < 100) settled = std::max(settled, heap::live_bytes());
    }
    CHECK(heap::live_bytes() - settled < 16 * std::ssize(shapes));
  }
}

TEST_CASE_FIXTURE(SessionFixture, "plans for different shapes share packed weights") {
  constexpr size_t kWeightBytes = 512 * 512 * 4;
  // Packed weights are mapped, so the heap does not show them.
  const auto budget = std::make_shared<MemoryBudget>(0);
  const Engine engine(finish({node("Conv", {floats({-1, 512, 4, 4}), noise({512, 512, 1, 1})})}),
                      {.threads = 1}, budget);
  const auto cost_of_planning = [&](int64_t batch) {
    const size_t before = budget->used();
    engine.run(std::vector{random_floats(random, {batch, 512, 4, 4})});
    return budget->used() - before;
  };
  CHECK(cost_of_planning(1) >= kWeightBytes);
  for (const int64_t batch : {2, 3, 4}) CHECK(cost_of_planning(batch) < kWeightBytes / 2);
}

TEST_CASE_FIXTURE(SessionFixture, "a session gives back all its memory") {
  const Graph graph = small_network(true);
  const Feeds feeds = feed({1, 8, 5, 5});
  open(graph, {.threads = 2}).run(feeds);
  const int64_t before = heap::live_bytes();
  constexpr int kSessions = 20;
  for (int i = 0; i < kSessions; ++i) open(graph, {.threads = 2}).run(feeds);
  // Less than the smallest block each. The few that a thread keeps may be remade in larger ones.
  const int64_t after = heap::live_bytes();
  CHECK(after - before < 8 * kSessions);
}

TEST_CASE_FIXTURE(SessionFixture, "running out of memory is an error like any other") {
  const Session session = open(finish({node("Expand", {floats({-1, 1}), ints({1, 1 << 16})})}));
  const Feeds large = feed({64, 1});
  heap::set_largest_granted(1 << 20);
  check_error(ErrorCode::LimitExceeded, "out of memory", [&] { session.run(large); });
  heap::set_largest_granted(SIZE_MAX);
  CHECK(session.run(large)[0].shape() == Shape{64, 1 << 16});
}

}  // namespace
}  // namespace octet::test
