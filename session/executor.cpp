#include "session/executor.h"

#include <algorithm>

#include "runtime/graph/subgraphs.h"
#include "runtime/platform/fork_safe_lock.h"

namespace octet {
namespace {

/// Enough for a few batch sizes or an image pyramid; plans share their packed weights.
constexpr size_t kCachedPlans = 16;

}  // namespace

class Executor::Subgraphs final : public SubgraphRunner {
 public:
  Subgraphs(Executor& owner, const Run& outer) : owner_(owner), outer_(outer) {}

  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs) override {
    const Subgraph& subgraph = owner_.subgraphs_.at(&graph);
    if (subgraph.is_loop_body) outer_.loops.count_iteration();
    outer_.poll_cancellation();  // A body may have no steps.
    std::vector<Tensor> results;
    subgraph.executor->run({inputs, results, outer_.options, outer_.loops});
    return results;
  }

 private:
  Executor& owner_;
  const Run& outer_;
};

Executor::Executor(std::shared_ptr<const Graph> graph, Environment& environment, Nesting nesting)
    : graph_(std::move(graph)), environment_(environment), nesting_(nesting) {
  for (const Node& node : graph_->nodes) {
    for (const auto& body : bodies_of(node)) {
      subgraphs_[body.get()] = {
          std::make_unique<Executor>(body, environment, Nesting{nesting.tails}), !node.is("If")};
    }
  }
}

std::shared_ptr<const Plan> Executor::find_cached(std::span<const Tensor> inputs) {
  const auto found = std::find_if(plans_.begin(), plans_.end(),
                                  [&](const auto& plan) { return plan->fits(inputs); });
  if (found == plans_.end()) return nullptr;
  std::rotate(plans_.begin(), found, found + 1);
  return plans_.front();
}

std::shared_ptr<const Plan> Executor::plan_for(std::span<const Tensor> inputs) {
  {
    const ForkSafeLock lock(mutex_);
    if (auto cached = find_cached(inputs)) return cached;
  }
  // Runs with other shapes go on while this one is planned.
  auto plan = std::make_shared<const Plan>(*graph_, inputs, environment_, nesting_);
  const ForkSafeLock lock(mutex_);
  if (auto cached = find_cached(inputs)) return cached;
  if (plans_.size() == kCachedPlans) plans_.pop_back();
  plans_.insert(plans_.begin(), plan);
  return plan;
}

std::unique_ptr<RunState> Executor::take_state(size_t arena_bytes) {
  const ForkSafeLock lock(mutex_);
  // Arenas that are too small are freed, lest they use up the budget for a larger one.
  while (!idle_states_.empty()) {
    std::unique_ptr<RunState> state = std::move(idle_states_.back());
    idle_states_.pop_back();
    if (state->arena_charge.bytes() >= arena_bytes) return state;
  }
  return std::make_unique<RunState>(arena_bytes);
}

void Executor::run(const Run& run) {
  const std::shared_ptr<const Plan> plan = plan_for(run.inputs);
  std::unique_ptr<RunState> state = take_state(plan->working_bytes());
  Subgraphs subgraphs(*this, run);
  plan->execute(run, *state, subgraphs);
  const ForkSafeLock lock(mutex_);
  idle_states_.push_back(std::move(state));
}

}  // namespace octet
