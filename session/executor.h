#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "session/loop_limit.h"
#include "session/plan.h"
#include "session/step_log.h"

namespace octet {

/// One call of a graph.
struct Run {
  std::span<const Tensor> inputs;
  std::vector<Tensor>& results;
  const RunOptions& options;
  LoopLimit& loops;
  /// If set, receives the steps and their times.
  StepLog* log = nullptr;
  /// The results leave the session, so they do not stay on its memory budget.
  bool outermost = false;

  /// Throws if the caller has asked to stop.
  void poll_cancellation() const;
};

/// Runs one graph on inputs of any shape, from any number of threads. It keeps the recent matchings
/// and plans, and an executor for each subgraph.
class Executor {
 public:
  Executor(std::shared_ptr<const Graph> graph, Environment& environment, Nesting nesting = {});

  std::shared_ptr<const Plan> plan_for(std::span<const Tensor> inputs);
  void run(const Run& run);
  /// For a subgraph of one of the graph's nodes.
  Executor& body(const Graph& subgraph) const { return *bodies_.at(&subgraph); }

  /// Forgets the plans that need an arena of `least_bytes` or more, here and in the graphs inside.
  /// With `thorough`, it also forgets the matchings that are left with no plan, and so their
  /// weights.
  void evict(size_t least_bytes, bool thorough);

 private:
  /// Null if no cached plan fits.
  std::shared_ptr<const Plan> find_cached(std::span<const Tensor> inputs);
  // These three need `binding_mutex_`.
  std::shared_ptr<const Plan> make_plan(std::span<const TensorInfo> inputs);
  std::shared_ptr<const Plan> plan_for_item(std::span<const TensorInfo> batch);
  std::shared_ptr<Matching> find_or_match();

  std::shared_ptr<const Graph> graph_;
  Environment& environment_;
  Nesting nesting_;
  std::map<const Graph*, std::unique_ptr<Executor>> bodies_;

  /// Runs that find their plan never wait for it.
  std::mutex binding_mutex_;
  ShapeTable shapes_;
  SharedTails tails_;

  /// For the two lists, most recently used first. Nothing is charged to the budget under it.
  std::mutex mutex_;
  std::vector<std::shared_ptr<Matching>> matchings_;
  std::vector<std::shared_ptr<const Plan>> plans_;
};

}  // namespace octet
