#pragma once

#include <atomic>
#include <cstdint>

namespace octet {

/// Runs loops on the caller's thread and `threads() - 1` workers. Idle workers spin briefly and
/// then sleep. Workers flush denormals to zero.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `body(task, thread)` for every task in [0, tasks) and waits for all. Thread `t` starts
  /// on the `t`-th contiguous share and then steals, so consecutive loops over the same rows keep
  /// them in the same core's cache. `thread` is below `threads()`, and no two calls of one loop
  /// have it at once. While another loop has the workers, the caller runs this one alone.
  /// `body` must not throw. Allocates nothing; waking the workers costs about a microsecond.
  template <typename Body>
  void parallel_for(int64_t tasks, const Body& body) {
    run(tasks, &body, [](const void* erased, int64_t task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

  /// Calls `body(begin, end, thread)` on even pieces of [0, count), a few for each thread and
  /// none shorter than `grain`, which should be a few microseconds of work.
  template <typename Body>
  void parallel_ranges(int64_t count, int64_t grain, const Body& body) {
    const int64_t pieces = piece_count(count, grain);
    parallel_for(pieces, [&](int64_t piece, int thread) {
      body(count * piece / pieces, count * (piece + 1) / pieces, thread);
    });
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int thread);
  class Crew;

  Crew& crew();
  void run(int64_t tasks, const void* body, Call call);
  int64_t piece_count(int64_t count, int64_t grain) const;

  int threads_;
  std::atomic<Crew*> crew_;  ///< Owned; replaced in the child of a fork.
};

}  // namespace octet
