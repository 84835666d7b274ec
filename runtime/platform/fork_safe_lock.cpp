#include "runtime/platform/fork_safe_lock.h"

#include <pthread.h>

#include <atomic>
#include <thread>

namespace octet {
namespace {

std::atomic<int> threads_inside = 0;
std::atomic<int> forks_waiting = 0;
std::atomic<uint32_t> generation = 0;
thread_local int barriers_held = 0;

void before_fork() {
  ++forks_waiting;
  while (threads_inside > 0) std::this_thread::yield();
}

void in_parent() { --forks_waiting; }

void in_child() {
  forks_waiting = 0;
  threads_inside = 0;
  ++generation;
}

void watch_forks() {
  [[maybe_unused]] static const int registered = pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

uint32_t fork_generation() {
  watch_forks();
  return generation.load(std::memory_order_relaxed);
}

ForkBarrier::ForkBarrier() {
  watch_forks();
  if (barriers_held++ > 0) return;
  for (++threads_inside; forks_waiting > 0; ++threads_inside) {
    --threads_inside;
    while (forks_waiting > 0) std::this_thread::yield();
  }
}

ForkBarrier::~ForkBarrier() {
  if (--barriers_held == 0) --threads_inside;
}

}  // namespace octet
