#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "session/plan.h"

namespace octet {

/// Runs one graph on inputs of any shape, from any number of threads. It keeps the recent plans,
/// the idle run states, and an executor for each subgraph.
class Executor {
 public:
  Executor(std::shared_ptr<const Graph> graph, Environment& environment, Nesting nesting = {});

  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> inputs);
  void run(const Run& run);

 private:
  class Subgraphs;

  struct Subgraph {
    std::unique_ptr<Executor> executor;
    bool is_loop_body = false;
  };

  /// Null if no cached plan fits. Call it under the lock.
  std::shared_ptr<const Plan> find_cached(std::span<const Tensor> inputs);
  std::unique_ptr<RunState> take_state(size_t arena_bytes);

  std::shared_ptr<const Graph> graph_;
  Environment& environment_;
  Nesting nesting_;
  std::map<const Graph*, Subgraph> subgraphs_;

  std::mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;  ///< Most recently used first.
  std::vector<std::unique_ptr<RunState>> idle_states_;
};

}  // namespace octet
