#include "async_queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace octet::ortapi {

struct AsyncQueue::State {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;
  bool closing = false;

  /// Empty once the queue is closing and has no more.
  std::function<void()> next() {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return closing || !tasks.empty(); });
    if (tasks.empty()) return nullptr;
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    return task;
  }
};

AsyncQueue::AsyncQueue() : state_(std::make_shared<State>()) {}

AsyncQueue::~AsyncQueue() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->closing = true;
  }
  state_->changed.notify_one();
  if (worker_.get_id() == std::this_thread::get_id()) {
    worker_.detach();
  } else if (worker_.joinable()) {
    worker_.join();
  }
}

void AsyncQueue::post(std::function<void()> task) {
  // Once the lock is released, the task may destroy this object.
  const std::shared_ptr<State> state = state_;
  const std::lock_guard lock(state->mutex);
  if (!worker_.joinable()) {
    worker_ = std::thread([state] {
      while (const std::function<void()> next = state->next()) next();
    });
  }
  state->tasks.push_back(std::move(task));
  state->changed.notify_one();
}

}  // namespace octet::ortapi
