#pragma once

#include <optional>
#include <vector>

#include "ops/op.h"

namespace octet {

/// The node's inputs as `OpDef::infer` wants them; absent if one has no type or shape yet.
std::optional<std::vector<TensorInfo>> input_infos(const Graph& graph, const Node& node);

/// Computes nodes ahead of the run, as long as the results do not outgrow what they replace.
class ConstantFolder {
 public:
  /// Whether the node's results follow from the elements that its inputs have.
  static bool is_foldable(const Node& node, const OpDef& op, std::span<const TensorInfo> inputs);

  int64_t budget() const { return budget_; }
  /// Takes from the budget for a fold that is kept from before; false if it lacks that much.
  bool spend(int64_t elements);

  /// The results of a foldable node that `infer` has accepted; empty if they are too large to keep.
  std::vector<Tensor> fold(const Node& node, const OpDef& op, std::span<const TensorInfo> inputs,
                           std::span<const TensorInfo> outputs);

 private:
  // Elements that all folds together may add to the graph.
  int64_t budget_ = int64_t{1} << 26;
};

}  // namespace octet
