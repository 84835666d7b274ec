#pragma once

#include <map>
#include <set>

#include "session/environment.h"
#include "session/memory_plan.h"

namespace octet {

class Executor;

/// Where a graph stands among those of its session.
struct Nesting {
  /// How many `Tail` steps enclose it.
  int tails = 0;
  /// False for a tail, whose inputs the enclosing plan has already shown to the observer.
  bool observe_inputs = true;
  /// Whether the model declares every size of its inputs, so that shape values will not change.
  bool fixed_shapes = false;
  /// For a tail: which inputs are shape values outside it, and so inside it too. May be empty.
  std::vector<bool> known_inputs = {};
};

/// Lets the matchings of one graph share the executor of their tail. The key is the tail's values,
/// and which of its inputs are shape values.
using SharedTails =
    std::map<std::pair<std::vector<ValueId>, std::vector<bool>>, std::weak_ptr<Executor>>;

/// All that follows from a graph and some input shapes but does not depend on their sizes: the
/// claims, their order, and where their operands lie. It serves every set of shapes for which its
/// guards hold. Runs read it while binding changes the members that are marked.
class Matching final : public Target {
 public:
  /// For the inputs that `shapes` has now. The table and the environment must outlive it.
  Matching(const ShapeTable& shapes, Environment& environment, const Nesting& nesting,
           SharedTails& tails);

  Isa isa() const override { return environment.isa(); }
  int threads() const override { return environment.threads(); }
  bool model_is_quantized() const override { return environment.quantized; }

  /// Whether matching the table's present inputs would give this again.
  bool fits() const { return guards.hold(); }

  /// A kernel for each step, or null. Only those whose shapes have changed are made anew.
  const std::vector<std::shared_ptr<const Kernel>>& bind(const ShapeTable& shapes);

  std::shared_ptr<const void> find_or_pack(
      const Tensor& source, const std::string& recipe,
      const std::function<std::shared_ptr<const void>()>& pack) override;

  Environment& environment;
  Graph graph;  ///< Without the nodes of shape values, and with the derived constants that steps
                ///< read.
  ShapeGuards guards;
  std::vector<Step> steps;
  MemoryPlan memory;
  std::shared_ptr<Executor> tail;

 private:
  /// The values that each step's kernel depends on, step after step.
  std::vector<ValueId> watched_;
  std::vector<size_t> ends_of_watched_;

  // Changed by binding.
  std::set<std::shared_ptr<const void>> packed_;  ///< Keeps them in the `WeightCache`.
  std::vector<std::shared_ptr<const Kernel>> kernels_;
  uint64_t bound_version_ = 0;
};

}  // namespace octet
