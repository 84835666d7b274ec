#pragma once

#include <octet/session.h>

#include <memory>
#include <span>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

class Executor;
class MemoryBudget;
class StepLog;
struct Environment;

/// A graph made ready to run: a `Session` without the file and the input names.
/// Any number of threads may call it at once.
class Engine {
 public:
  /// Applies the load-time passes. Throws if an operator or an option is not supported.
  /// `budget`, if given, has paid for the graph's weights and stands for `max_memory`.
  Engine(Graph graph, const SessionOptions& options,
         std::shared_ptr<MemoryBudget> budget = nullptr);
  ~Engine();

  int threads() const;
  Isa isa() const;
  const PaddingInfo& padding() const { return padding_; }
  /// How many times a graph has been matched, those inside it included.
  int64_t matchings() const;
  double binding_milliseconds() const;

  /// `inputs` are in the graph's order; their shapes need not be the declared ones.
  /// `results` is reused as in `Session::run`.
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& results,
           const RunOptions& options = {}) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;

  /// As `Session::steps`, or as `Session::profile` if `timed_runs` is not 0.
  std::vector<StepInfo> steps(std::span<const Tensor> inputs, int timed_runs = 0) const;

 private:
  void prepare_to_skip_padding(const Graph& graph);
  Executor& executor_for(std::span<const Tensor> inputs) const;
  void run(std::span<const Tensor> inputs, std::vector<Tensor>& results, const RunOptions& options,
           StepLog* log) const;

  std::unique_ptr<Environment> environment_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> packed_;  ///< Of the graph that skips padding, if there is one.
  PaddingInfo padding_{false, "", "skip_padding is off"};
};

}  // namespace octet
