#include "runtime/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "runtime/aligned.h"
#include "runtime/platform/float_mode.h"
#include "runtime/platform/fork_safe_lock.h"

namespace octet {
namespace {

// Long enough to bridge a serial step, short enough that an idle session costs nothing. The
// yielding part lets other processes have the core when the machine is oversubscribed.
constexpr std::chrono::microseconds kBusySpin{20};
constexpr std::chrono::microseconds kYieldingSpin{1000};

// More pieces than threads, so that stealing can even out a core that is slowed down.
constexpr int64_t kPiecesPerThread = 4;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Waits for `ready`, giving up after the spin times.
template <typename Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    for (int i = 0; i < 32; ++i) {
      relax();
      if (ready()) return true;
    }
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kYieldingSpin) return false;
    if (waited > kBusySpin) std::this_thread::yield();
  }
}

}  // namespace

/// The workers of one process.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {
    try {
      for (int thread = 1; thread < threads; ++thread) {
        workers_.emplace_back([this, thread] { serve(thread); });
      }
    } catch (const std::system_error&) {
      // The system has no more threads to give. The shares of the missing ones get stolen.
    }
  }

  ~Crew() {
    stopping_ = true;
    state_ += kLoop;
    state_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  bool inherited() const { return generation_ != fork_generation(); }

  /// False, with nothing done, if another loop has the workers.
  bool try_run(int64_t tasks, const void* body, Call call) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    body_ = body;
    call_ = call;
    const auto threads = static_cast<int64_t>(shares_.size());
    for (int64_t thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(divide_up(tasks * thread, threads), std::memory_order_relaxed);
      shares_[thread].end = divide_up(tasks * (thread + 1), threads);
    }
    state_ += kLoop | kOpen;
    state_.notify_all();
    work(0);
    // Only workers that joined are waited for, so one that is asleep or preempted costs nothing.
    state_ -= kOpen;
    while (!spin_until([&] { return (state_.load() & kJoinedMask) == 0; })) continue;
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // `state_` holds the loop's serial number, whether it is open to join, and how many are in it.
  static constexpr uint32_t kOpen = 1U << 12;
  static constexpr uint32_t kLoop = kOpen << 1;
  static constexpr uint32_t kJoinedMask = kOpen - 1;

  struct alignas(2 * kAlignment) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  void work(int thread) {
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) call_(body_, task, thread);
      }
    }
  }

  void serve(int thread) {
    const KernelFloatMode mode;
    for (uint32_t served = 0;;) {
      uint32_t state = 0;
      const auto new_loop = [&] { return (state = state_.load()) / kLoop != served; };
      while (!spin_until(new_loop)) state_.wait(state);
      if (stopping_) return;
      while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) continue;
      served = state / kLoop;
      if ((state & kOpen) != 0) {
        work(thread);
        --state_;
      }
      if (stopping_) return;
    }
  }

  alignas(2 * kAlignment) std::atomic<uint32_t> state_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(2 * kAlignment) std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  alignas(2 * kAlignment) std::atomic<bool> busy_ = false;
  uint32_t generation_ = fork_generation();
};

ThreadPool::ThreadPool(int threads)
    : threads_(threads), crew_(threads > 1 ? new Crew(threads) : nullptr) {}

ThreadPool::~ThreadPool() {
  // An inherited crew is abandoned: joining threads that do not exist would hang.
  if (Crew* crew = crew_; crew != nullptr && !crew->inherited()) delete crew;
}

ThreadPool::Crew& ThreadPool::crew() {
  Crew* current = crew_;
  if (!current->inherited()) return *current;
  auto fresh = std::make_unique<Crew>(threads_);
  return crew_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void ThreadPool::run(int64_t tasks, const void* body, Call call) {
  if (tasks > 1 && threads_ > 1 && crew().try_run(tasks, body, call)) return;
  for (int64_t task = 0; task < tasks; ++task) call(body, task, 0);
}

int64_t ThreadPool::piece_count(int64_t count, int64_t grain) const {
  const int64_t most = count / std::max<int64_t>(grain, 1);
  if (threads_ == 1 || most <= 1) return count > 0 ? 1 : 0;
  return most < threads_ ? most : threads_ * std::min(most / threads_, kPiecesPerThread);
}

}  // namespace octet
