#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <limits>
#include <thread>

#include "runtime/sanitizer.h"
#include "test/session/fixture.h"

namespace octet::test {
namespace {

TEST_SUITE_BEGIN("threads");

struct Concurrency : SessionFixture {
  /// More shapes than a session keeps plans for, with their results on one thread.
  void prepare(const Graph& graph) {
    const Session serial = open(graph);
    for (int64_t i = 0; i < 20; ++i) {
      feeds.push_back(feed({1 + i % 2, 8, 3 + i, 12}));
      expected.push_back(serial.run(feeds.back())[0]);
    }
  }
  bool runs_rightly(const Session& session, size_t i) const {
    i %= feeds.size();
    return max_difference(session.run(feeds[i])[0], expected[i]) == 0;
  }

  std::vector<Feeds> feeds;
  std::vector<Tensor> expected;
};

TEST_CASE_FIXTURE(Concurrency, "many threads run sessions at once with differing shapes") {
  bool quantized = false;
  SUBCASE("float") {}
  SUBCASE("quantized") { quantized = true; }
  const Graph graph = small_network(quantized);
  prepare(graph);
  const SessionOptions options{.thread_pool = make_thread_pool(3)};
  const Session sessions[] = {open(graph, options), open(graph, options)};

  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads;
  for (size_t t = 0; t < 6; ++t) {
    threads.emplace_back([&, t] {
      for (size_t i = 0; i < 30; ++i) wrong += runs_rightly(sessions[t % 2], i * (t + 1)) ? 0 : 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
}

TEST_SUITE_END();

// AddressSanitizer's allocator is not safe to fork while other threads use it.
TEST_CASE_FIXTURE(Concurrency, "the child of a fork can run, even if the parent was running" *
                                   doctest::skip(kRedZoneBytes > 0)) {
  const Graph graph = small_network(true);
  prepare(graph);
  auto session = std::make_unique<Session>(open(graph, {.threads = 2}));
  std::atomic<bool> done = false;
  std::thread busy([&] {
    for (size_t i = 0; !done; ++i) runs_rightly(*session, i);
  });
  for (size_t i = 0; i < 30; ++i) {
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(60);  // A deadlock becomes a failure.
      const bool right = runs_rightly(*session, i) && runs_rightly(*session, i + 7);
      session.reset();
      ::_exit(right ? 0 : 1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  done = true;
  busy.join();
}

float half_of(float value) {
  const volatile float opaque = value;
  return opaque / 2;
}

TEST_CASE_FIXTURE(SessionFixture, "the caller's floating-point mode neither matters nor changes") {
  const Graph graph = small_network(true);
  const Feeds feeds = feed({1, 8, 9, 9});
  const Tensor expected = open(graph).run(feeds)[0];

  std::fesetround(FE_UPWARD);
  const Session session = open(graph, {.threads = 2});
  const Tensor actual = session.run(feeds)[0];
  CHECK_THROWS_AS(session.run(feeds, {[] { return true; }}), Error);
  const volatile float tiny = 1e-30F;
  const volatile float rounded_up = 1 + tiny;
  std::fesetround(FE_TONEAREST);

  CHECK(rounded_up > 1);
  CHECK(half_of(std::numeric_limits<float>::min()) > 0);
  CHECK(max_difference(actual, expected) == 0);
}

TEST_CASE_FIXTURE(SessionFixture, "denormals are flushed on every thread") {
  constexpr int64_t kCount = 1 << 18;
  const ValueId x = floats({kCount});
  const Session session = open(finish({node("Mul", {x, x})}), {.threads = 3});
  const Tensor squares = session.run({{"x", random_floats(random, {kCount}, 1e-20F, 2e-20F)}})[0];
  CHECK(max_difference(squares, Tensor(DataType::Float32, {kCount})) == 0);
}

}  // namespace
}  // namespace octet::test
