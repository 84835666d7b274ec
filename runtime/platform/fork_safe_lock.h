#pragma once

#include <cstdint>
#include <mutex>

namespace octet {

/// Changes in the child of every later `fork`, where the parent's other threads do not exist.
uint32_t fork_generation();

/// While any thread has one, `fork` waits in all the others. They may nest.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();
};

/// A lock that the child of a `fork` never inherits from a thread that it does not have.
template <typename Mutex>
class ForkSafeLock {
 public:
  explicit ForkSafeLock(Mutex& mutex) : lock_(mutex) {}

 private:
  ForkBarrier barrier_;
  std::lock_guard<Mutex> lock_;
};

}  // namespace octet
