#include "session/executor.h"

#include <algorithm>
#include <chrono>

#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/platform/fork_safe_lock.h"
#include "session/by_item.h"
#include "session/execution.h"

namespace octet {
namespace {

/// Enough for a few batch sizes or an image pyramid.
constexpr size_t kCachedPlans = 16;
/// A decoder needs about three: for a prompt, for a token, and for a token with a short past.
constexpr size_t kCachedMatchings = 8;

template <typename T>
void put_first(std::vector<T>& recent, const T& item, size_t most) {
  std::erase(recent, item);
  if (recent.size() == most) recent.pop_back();
  recent.insert(recent.begin(), item);
}

}  // namespace

void Run::poll_cancellation() const {
  if (!options.should_stop) return;
  const BudgetScope unbudgeted;
  if (options.should_stop()) fail(ErrorCode::Cancelled, "the run was cancelled");
}

Executor::Executor(std::shared_ptr<const Graph> graph, Environment& environment, Nesting nesting)
    : graph_(std::move(graph)),
      environment_(environment),
      nesting_(std::move(nesting)),
      shapes_(*graph_) {
  for (const Node& node : graph_->nodes) {
    for (const auto& body : bodies_of(node)) {
      bodies_[body.get()] = std::make_unique<Executor>(body, environment, Nesting{nesting_.tails});
    }
  }
}

void Executor::run(const Run& run) {
  const std::shared_ptr<const Plan> plan = plan_for(run.inputs);
  execute(plan, run, *this);
}

std::shared_ptr<const Plan> Executor::find_cached(std::span<const Tensor> inputs) {
  const ForkSafeLock lock(mutex_);
  const auto found =
      std::ranges::find_if(plans_, [&](const auto& plan) { return plan->fits(inputs); });
  if (found == plans_.end()) return nullptr;
  std::rotate(plans_.begin(), found, found + 1);
  return plans_.front();
}

std::shared_ptr<const Plan> Executor::plan_for(std::span<const Tensor> inputs) {
  if (auto cached = find_cached(inputs)) return cached;
  const ForkSafeLock binding(binding_mutex_);
  if (auto cached = find_cached(inputs)) return cached;

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::vector<TensorInfo> infos;
  infos.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool known = i < nesting_.known_inputs.size() && nesting_.known_inputs[i];
    infos.push_back({inputs[i].type(), inputs[i].shape(), known ? &inputs[i] : nullptr});
  }
  std::shared_ptr<const Plan> plan = make_plan(infos);
  {
    const ForkSafeLock lock(mutex_);
    put_first(plans_, plan, kCachedPlans);
  }
  environment_.binding_nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
  return plan;
}

std::shared_ptr<const Plan> Executor::make_plan(std::span<const TensorInfo> inputs) {
  shapes_.update(inputs);
  const SessionOptions& options = environment_.options;
  if (options.optimize && !options.observer && nesting_.known_inputs.empty() &&
      runs_best_by_item(*graph_, shapes_)) {
    if (auto item = plan_for_item(inputs))
      return std::make_shared<const Plan>(inputs, std::move(item));
    shapes_.update(inputs);
  }
  return std::make_shared<const Plan>(inputs, find_or_match(), shapes_);
}

std::shared_ptr<const Plan> Executor::plan_for_item(std::span<const TensorInfo> batch) {
  std::vector<Shape> expected;
  for (const ValueId output : graph_->outputs) expected.emplace_back(shapes_[output])[0] = 1;
  TensorInfo item = batch[0];
  item.shape[0] = 1;
  // The graph may hold the size of the batch in a constant.
  try {
    shapes_.update({&item, 1});
  } catch (const Error&) {
    return nullptr;
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    if (shapes_[graph_->outputs[i]] != expected[i]) return nullptr;
  }
  return std::make_shared<const Plan>(std::span(&item, 1), find_or_match(), shapes_);
}

std::shared_ptr<Matching> Executor::find_or_match() {
  std::shared_ptr<Matching> matching;
  {
    // Copied, since a guard may charge the budget, and let go before matching, which may evict
    // them.
    std::vector<std::shared_ptr<Matching>> recent;
    {
      const ForkSafeLock lock(mutex_);
      recent = matchings_;
    }
    const auto found = std::ranges::find_if(recent, [](const auto& old) { return old->fits(); });
    if (found != recent.end()) matching = *found;
  }
  if (!matching) matching = std::make_shared<Matching>(shapes_, environment_, nesting_, tails_);
  const ForkSafeLock lock(mutex_);
  put_first(matchings_, matching, kCachedMatchings);
  return matching;
}

void Executor::evict(size_t least_bytes, bool thorough) {
  for (const auto& [graph, body] : bodies_) body->evict(least_bytes, thorough);
  const ForkSafeLock lock(mutex_);
  for (const auto& matching : matchings_) {
    if (matching->tail) matching->tail->evict(least_bytes, thorough);
  }
  std::erase_if(plans_, [&](const auto& plan) { return plan->working_bytes() >= least_bytes; });
  // One that a plan, a run or a binding still holds would free nothing.
  if (thorough)
    std::erase_if(matchings_, [](const auto& matching) { return matching.use_count() == 1; });
}

}  // namespace octet
