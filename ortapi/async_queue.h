#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace octet::ortapi {

/// Does tasks in order on one thread, which the first task starts.
class AsyncQueue {
 public:
  AsyncQueue();
  /// Waits for the tasks that were posted. If a task itself destroys the queue, the rest still run.
  ~AsyncQueue();

  /// Any thread may call it. The task must not throw.
  void post(std::function<void()> task);

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::thread worker_;
};

}  // namespace octet::ortapi
