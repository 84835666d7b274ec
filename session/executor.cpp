#include "session/executor.h"

#include <algorithm>

namespace octet {
namespace {

/// Enough for a few batch sizes or an image pyramid; plans share their packed weights.
constexpr size_t kCachedPlans = 16;

}  // namespace

class Executor::Subgraphs final : public SubgraphRunner {
 public:
  Subgraphs(Executor& owner, const RunOptions& options) : owner_(owner), options_(options) {}

  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs) override {
    std::vector<Tensor> results;
    owner_.subgraphs_.at(&graph)->run({inputs, results, options_});
    return results;
  }

 private:
  Executor& owner_;
  const RunOptions& options_;
};

Executor::Executor(std::shared_ptr<const Graph> graph, Environment& environment, Nesting nesting)
    : graph_(std::move(graph)), environment_(environment), nesting_(nesting) {
  for (const Node& node : graph_->nodes) {
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
        subgraphs_[body->get()] =
            std::make_unique<Executor>(*body, environment, Nesting{nesting.tails});
      }
    }
  }
}

std::shared_ptr<const Plan> Executor::plan_for(std::span<const Tensor> inputs) {
  const auto find_cached = [&]() -> std::shared_ptr<const Plan> {
    const auto found = std::find_if(plans_.begin(), plans_.end(),
                                    [&](const auto& plan) { return plan->fits(inputs); });
    if (found == plans_.end()) return nullptr;
    std::rotate(plans_.begin(), found, found + 1);
    return plans_.front();
  };
  std::unique_lock lock(mutex_);
  if (auto cached = find_cached()) return cached;
  // Runs with other shapes go on while this one is planned.
  lock.unlock();
  auto plan = std::make_shared<const Plan>(*graph_, inputs, environment_, nesting_);
  lock.lock();
  if (auto cached = find_cached()) return cached;
  if (plans_.size() == kCachedPlans) plans_.pop_back();
  plans_.insert(plans_.begin(), plan);
  return plan;
}

std::unique_ptr<RunState> Executor::take_state() {
  const std::lock_guard lock(mutex_);
  if (idle_states_.empty()) return std::make_unique<RunState>();
  std::unique_ptr<RunState> state = std::move(idle_states_.back());
  idle_states_.pop_back();
  return state;
}

void Executor::run(const Run& run) {
  const std::shared_ptr<const Plan> plan = plan_for(run.inputs);
  std::unique_ptr<RunState> state = take_state();
  Subgraphs subgraphs(*this, run.options);
  plan->execute(run, *state, subgraphs);
  const std::lock_guard lock(mutex_);
  idle_states_.push_back(std::move(state));
}

}  // namespace octet
