#include "runtime/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

namespace octet {
namespace {

TEST_SUITE_BEGIN("threads");

bool all_equal(const std::vector<int>& counts, int expected) {
  return std::count(counts.begin(), counts.end(), expected) == std::ssize(counts);
}

TEST_CASE("every task runs once, and no two at a time have the same thread index") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> inside(threads);
    std::atomic<int> clashes = 0;
    for (int tasks = 0; tasks < 200; ++tasks) {
      std::vector<int> counts(tasks);
      pool.parallel_for(tasks, [&](int64_t task, int thread) {
        clashes += inside.at(thread)++;
        ++counts[task];
        --inside[thread];
      });
      CHECK(all_equal(counts, 1));
    }
    CHECK(clashes == 0);
  }
}

TEST_CASE("ranges cover the count and respect the grain") {
  ThreadPool pool(3);
  for (const int64_t count : {0, 1, 9, 10, 25, 1000}) {
    std::vector<int> counts(count);
    std::atomic<int> too_short = 0;
    pool.parallel_ranges(count, 10, [&](int64_t begin, int64_t end, int /*thread*/) {
      too_short += end - begin < std::min<int64_t>(count, 10) ? 1 : 0;
      for (int64_t i = begin; i < end; ++i) ++counts[i];
    });
    CHECK(all_equal(counts, 1));
    CHECK(too_short == 0);
  }
}

TEST_CASE("workers that fell asleep join the next loop") {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  pool.parallel_for(2, [&](int64_t /*task*/, int /*thread*/) {
    for (++arrived; arrived < 2 && std::chrono::steady_clock::now() < deadline;)
      std::this_thread::yield();
    met += arrived == 2 ? 1 : 0;
  });
  CHECK(met == 2);
}

TEST_CASE("loops from several callers, and loops inside loops, all finish") {
  ThreadPool pool(3);
  std::vector<std::vector<int>> counts(4, std::vector<int>(64));
  std::vector<std::thread> callers;
  for (std::vector<int>& mine : counts) {
    callers.emplace_back([&] {
      for (int round = 0; round < 200; ++round) {
        pool.parallel_for(8, [&](int64_t row, int /*thread*/) {
          pool.parallel_for(8, [&](int64_t column, int /*thread*/) { ++mine[row * 8 + column]; });
        });
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  for (const std::vector<int>& mine : counts) CHECK(all_equal(mine, 200));
}

TEST_SUITE_END();

}  // namespace
}  // namespace octet
