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

  std::unique_ptr<RunState> take_state();

  std::shared_ptr<const Graph> graph_;
  Environment& environment_;
  Nesting nesting_;
  std::map<const Graph*, std::unique_ptr<Executor>> subgraphs_;

  std::mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;  ///< Most recently used first.
  std::vector<std::unique_ptr<RunState>> idle_states_;
};

}  // namespace octet
