#pragma once

// The accounting behind `Limits::max_memory`. A session puts its budget in force on the
// calling thread, so that every tensor made on its behalf is paid for, whoever makes it.

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

namespace octet {

class MemoryBudget {
 public:
  /// 0 takes the default that `Limits::max_memory` describes.
  explicit MemoryBudget(size_t limit);

  size_t limit() const { return limit_; }
  size_t used() const { return used_.load(std::memory_order_relaxed); }

  /// Called, on the thread that asks, before a charge is refused: first with `thorough` false, to
  /// free what is cheap to make again, and then with true. It must not charge anything. Set it
  /// before the budget is shared between threads.
  void set_reclaimer(std::function<void(bool thorough)> reclaim) { reclaim_ = std::move(reclaim); }

 private:
  friend class MemoryCharge;

  bool try_take(size_t bytes);

  size_t limit_;
  std::atomic<size_t> used_ = 0;
  std::function<void(bool)> reclaim_;
};

/// Puts a budget in force on this thread while it lives. `budget` must outlive it.
class BudgetScope {
 public:
  explicit BudgetScope(const std::shared_ptr<MemoryBudget>& budget);
  /// Lifts the budget, for memory that belongs to the caller.
  BudgetScope();
  BudgetScope(const BudgetScope&) = delete;
  BudgetScope& operator=(const BudgetScope&) = delete;
  ~BudgetScope();

 private:
  const std::shared_ptr<MemoryBudget>* outer_;
};

/// Bytes taken from the budget in force, if there is one, until the charge is destroyed.
class MemoryCharge {
 public:
  /// Throws `LimitExceeded` if the budget lacks them.
  explicit MemoryCharge(size_t bytes);
  MemoryCharge(const MemoryCharge&) = delete;
  MemoryCharge& operator=(const MemoryCharge&) = delete;
  ~MemoryCharge();

  size_t bytes() const { return bytes_; }
  /// Gives back all but so many.
  void shrink_to(size_t bytes);

 private:
  std::shared_ptr<MemoryBudget> budget_;
  size_t bytes_;
};

/// Throws unless the budget in force has that many bytes left.
inline void require_memory(size_t bytes) { const MemoryCharge trial(bytes); }

/// Storage that is paid for before it is made.
template <typename Storage>
struct Charged {
  template <typename... Args>
  explicit Charged(size_t bytes, Args&&... args)
      : charge(bytes), storage(std::forward<Args>(args)...) {}

  MemoryCharge charge;
  Storage storage;
};

}  // namespace octet
