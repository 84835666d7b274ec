#pragma once

#include <span>
#include <vector>

#include "ops/op.h"
#include "runtime/arena.h"
#include "session/loop_limit.h"
#include "session/memory_plan.h"
#include "session/partitioner.h"

namespace octet {

class Executor;

/// The memory of one run at a time. It serves any plan whose arena fits.
struct RunState {
  explicit RunState(size_t arena_bytes) : arena_charge(arena_bytes) {}

  MemoryCharge arena_charge;
  Arena arena;
  std::vector<Buffer> buffers;  ///< By slot.
  std::vector<Buffer> operands;
  std::vector<Tensor> dynamic;
  std::vector<Tensor> item_results;  ///< Views of the results of a batch that runs by item.
};

/// One call of a graph.
struct Run {
  std::span<const Tensor> inputs;
  std::vector<Tensor>& results;
  const RunOptions& options;
  LoopLimit& loops;
  /// If not empty, receives the milliseconds of each step.
  std::span<double> timings = {};
  /// The results leave the session, so they do not stay on its memory budget.
  bool outermost = false;

  /// Throws if the caller has asked to stop.
  void poll_cancellation() const;
};

/// The steps and memory layout for one set of input shapes. Immutable, so runs can share it.
class Plan {
 public:
  Plan(const Graph& graph, std::span<const Tensor> inputs, Environment& environment,
       Nesting nesting);
  ~Plan();

  bool fits(std::span<const Tensor> inputs) const;
  const std::vector<Step>& steps() const { return item_ ? item_->steps_ : steps_; }
  /// The arena that a run needs, scratch memory included.
  size_t working_bytes() const;
  void execute(const Run& run, RunState& state, SubgraphRunner& subgraphs) const;

 private:
  /// Sets `item_`, unless the graph holds the size of the batch in a constant.
  bool plan_by_item(const Graph& graph, const Graph& specialized, const Tensor& input,
                    Environment& environment);
  void execute_by_item(const Run& run, RunState& state, SubgraphRunner& subgraphs) const;
  void check_memory_limit() const;
  void prepare_results(const Run& run) const;
  void bind_slots(const Run& run, RunState& state, std::byte* arena) const;
  Tensor tensor_in(size_t slot, const RunState& state) const;
  void run_kernel(const Step& step, RunState& state, std::byte* arena) const;
  /// Has AddressSanitizer report any access to the arena outside the step's operands and scratch.
  void fence_in(const Step& step, const RunState& state, std::byte* arena) const;
  void run_dynamic(const Step& step, const Run& run, RunState& state,
                   SubgraphRunner& subgraphs) const;
  void collect_results(const Run& run, RunState& state) const;

  const SessionOptions& options_;
  std::vector<TensorInfo> inputs_;
  /// If set, this plan has no steps of its own, and runs that one on each item of the batch.
  std::unique_ptr<const Plan> item_;
  std::vector<Step> steps_;
  MemoryPlan memory_;
  size_t shared_scratch_ = 0;
  size_t thread_scratch_ = 0;
  std::unique_ptr<Executor> tail_;
};

}  // namespace octet
