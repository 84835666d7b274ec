#include "session/engine.h"

#include <algorithm>

#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "runtime/fail.h"
#include "runtime/platform/float_mode.h"
#include "runtime/platform/resources.h"
#include "session/executor.h"

namespace octet {
namespace {

Isa choose_isa(std::optional<Isa> wanted) {
  const std::vector<Isa> supported = supported_isas();
  if (wanted && std::find(supported.begin(), supported.end(), *wanted) == supported.end()) {
    fail(ErrorCode::Unsupported, "this CPU cannot run {}; its best instruction set is {}",
         to_string(*wanted), to_string(supported.back()));
  }
  return wanted.value_or(supported.back());
}

double median(std::vector<double> samples) {
  const auto middle = samples.begin() + static_cast<ptrdiff_t>(samples.size() / 2);
  std::nth_element(samples.begin(), middle, samples.end());
  return *middle;
}

}  // namespace

std::shared_ptr<ThreadPool> make_thread_pool(int threads) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads) {
    fail(ErrorCode::InvalidArgument, "the number of threads must be from 0 to {}, not {}",
         ThreadPool::kMaxThreads, threads);
  }
  return std::make_shared<ThreadPool>(
      threads > 0 ? threads : std::min(usable_cpus(), ThreadPool::kMaxThreads));
}

Engine::Engine(Graph graph, const SessionOptions& options, std::shared_ptr<MemoryBudget> budget)
    : environment_(std::make_unique<Environment>()) {
  SessionOptions& settled = environment_->options = options;
  environment_->budget =
      budget ? std::move(budget) : std::make_shared<MemoryBudget>(options.limits.max_memory);
  settled.limits.max_memory = environment_->budget->limit();
  if (options.limits.max_loop_iterations < 0) {
    fail(ErrorCode::InvalidArgument, "max_loop_iterations cannot be {}",
         options.limits.max_loop_iterations);
  }
  settled.isa = choose_isa(options.isa);
  if (!settled.thread_pool) settled.thread_pool = make_thread_pool(options.threads);

  const KernelFloatMode mode;
  const BudgetScope scope(environment_->budget);
  environment_->quantized = is_quantized(graph);
  expand_operators(graph);
  require_supported(graph);
  if (options.optimize) {
    simplify(graph);
    normalize_quantization(graph);
  }
  executor_ =
      std::make_unique<Executor>(std::make_shared<const Graph>(std::move(graph)), *environment_);
}

Engine::~Engine() = default;

int Engine::threads() const { return environment_->options.thread_pool->threads(); }

Isa Engine::isa() const { return *environment_->options.isa; }

void Engine::run(std::span<const Tensor> inputs, std::vector<Tensor>& results,
                 const RunOptions& options) const {
  run(inputs, results, options, {});
}

void Engine::run(std::span<const Tensor> inputs, std::vector<Tensor>& results,
                 const RunOptions& options, std::span<double> timings) const {
  const KernelFloatMode mode;
  const BudgetScope scope(environment_->budget);
  LoopLimit loops(environment_->options.limits.max_loop_iterations);
  executor_->run({inputs, results, options, loops, timings, true});
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> results;
  run(inputs, results);
  return results;
}

std::vector<StepInfo> Engine::steps(std::span<const Tensor> inputs, int timed_runs) const {
  const KernelFloatMode mode;
  const BudgetScope scope(environment_->budget);
  const std::shared_ptr<const Plan> plan = executor_->plan_for(inputs);
  const std::vector<Step>& steps = plan->steps();
  std::vector<std::vector<double>> samples(steps.size());
  std::vector<double> timings(steps.size());
  std::vector<Tensor> results;
  for (int round = 0; round < timed_runs; ++round) {
    run(inputs, results, {}, timings);
    for (size_t i = 0; i < steps.size(); ++i) samples[i].push_back(timings[i]);
  }

  std::vector<StepInfo> infos;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].kind == Step::Kind::Observe) continue;
    infos.push_back(steps[i].info);
    if (timed_runs > 0) infos.back().milliseconds = median(std::move(samples[i]));
  }
  return infos;
}

}  // namespace octet
