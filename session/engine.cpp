#include "session/engine.h"

#include <algorithm>
#include <utility>

#include "ops/passes/passes.h"
#include "ops/passes/qdq.h"
#include "ops/passes/skip_padding.h"
#include "runtime/fail.h"
#include "runtime/graph/renumber.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/platform/float_mode.h"
#include "runtime/platform/huge_pages.h"
#include "runtime/platform/resources.h"
#include "session/executor.h"
#include "session/pack_at_load.h"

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

bool has_fixed_input_shapes(const Graph& graph) {
  return std::ranges::all_of(graph.inputs, [&](ValueId input) {
    const std::optional<Shape>& shape = graph[input].shape;
    return shape && std::ranges::all_of(*shape, [](int64_t size) { return size >= 0; });
  });
}

bool has_steps_inside(const Matching& matching) {
  return matching.tail || std::ranges::any_of(matching.graph.nodes, has_bodies);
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
    pack_at_load(graph, *environment_);
  }
  if (options.skip_padding) prepare_to_skip_padding(graph);
  take_values(graph, std::exchange(graph.values, {}));
  environment_->results = std::make_shared<ResultPool>(settled.limits.max_memory / 8);
  const Nesting outermost{.fixed_shapes = has_fixed_input_shapes(graph)};
  executor_ = std::make_unique<Executor>(std::make_shared<const Graph>(std::move(graph)),
                                         *environment_, outermost);
  environment_->budget->set_reclaimer([this](bool thorough) {
    environment_->workspaces.reclaim();
    environment_->results->clear();
    executor_->evict(0, thorough);
    if (packed_) packed_->evict(0, thorough);
  });
}

void Engine::prepare_to_skip_padding(const Graph& graph) {
  if (!environment_->options.optimize || environment_->options.observer) {
    padding_.reason = "the graph is run as written, or is observed";
    return;
  }
  try {
    PackedEncoder encoder = skip_padding(graph);
    packed_ = std::make_unique<Executor>(std::make_shared<const Graph>(std::move(encoder.graph)),
                                         *environment_, Nesting{});
    padding_ = {true, graph[encoder.mask].name, ""};
  } catch (const Error& error) {
    padding_.reason = error.what();
  }
}

Executor& Engine::executor_for(std::span<const Tensor> inputs) const {
  if (!packed_) return *executor_;
  try {
    packed_->plan_for(inputs);
    return *packed_;
  } catch (const Error&) {
    return *executor_;  // The proof does not cover these shapes; or they are wrong, as it will say.
  }
}

Engine::~Engine() { environment_->budget->set_reclaimer(nullptr); }

int Engine::threads() const { return environment_->threads(); }

Isa Engine::isa() const { return environment_->isa(); }

int64_t Engine::matchings() const { return environment_->matchings; }

double Engine::binding_milliseconds() const {
  return static_cast<double>(environment_->binding_nanoseconds) / 1e6;
}

void Engine::run(std::span<const Tensor> inputs, std::vector<Tensor>& results,
                 const RunOptions& options) const {
  run(inputs, results, options, nullptr);
}

void Engine::run(std::span<const Tensor> inputs, std::vector<Tensor>& results,
                 const RunOptions& options, StepLog* log) const {
  const KernelFloatMode mode;
  const BudgetScope scope(environment_->budget);
  LoopLimit loops(environment_->options.limits.max_loop_iterations);
  executor_for(inputs).run({inputs, results, options, loops, log, true});
  environment_->results->age();
  if (const std::optional<size_t> outgrown = environment_->workspaces.age()) {
    executor_->evict(*outgrown, false);
    if (packed_) packed_->evict(*outgrown, false);
    release_free_heap();
  }
}

std::vector<Tensor> Engine::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> results;
  run(inputs, results);
  return results;
}

std::vector<StepInfo> Engine::steps(std::span<const Tensor> inputs, int timed_runs) const {
  const KernelFloatMode mode;
  const BudgetScope scope(environment_->budget);
  const std::shared_ptr<const Plan> plan = executor_for(inputs).plan_for(inputs);
  StepLog log;
  log.entries_for(plan);
  std::vector<Tensor> results;
  for (int round = 0; round < timed_runs; ++round) {
    run(inputs, results, {}, &log);
    log.finish_run();
  }
  if (timed_runs == 0 && !environment_->options.observer &&
      has_steps_inside(*plan->steps().matching())) {
    try {
      run(inputs, results, {}, &log);
    } catch (const Error&) {
      // The inputs' elements may be made up. What ran before the error is in the log.
    }
  }
  return log.steps();
}

}  // namespace octet
