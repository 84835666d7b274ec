#include "ops/passes/folding.h"

#include <algorithm>

#include "ops/params/panels.h"
#include "runtime/graph/subgraphs.h"

namespace octet {
namespace {

// Elements that one node may make out of nothing: enough for an attention mask or a detector's
// anchors. A larger Expand or ConstantOfShape costs less in the arena than as a constant.
constexpr int64_t kMaxGeneratedElements = int64_t{1} << 20;

}  // namespace

std::optional<std::vector<TensorInfo>> input_infos(const Graph& graph, const Node& node) {
  std::vector<TensorInfo> infos(node.inputs.size());
  for (size_t i = 0; i < infos.size(); ++i) {
    if (node.inputs[i] == ValueId::None) continue;
    const Value& value = graph[node.inputs[i]];
    if (value.type == DataType::Undefined || !value.shape) return std::nullopt;
    infos[i] = {value.type, *value.shape, graph.constant(node.inputs[i])};
  }
  return infos;
}

bool ConstantFolder::is_foldable(const Node& node, const OpDef& op,
                                 std::span<const TensorInfo> inputs) {
  const auto is_known = [](const TensorInfo& input) {
    return input.type == DataType::Undefined || input.data;
  };
  return !op.has(Trait::Random) && std::ranges::all_of(inputs, is_known) &&
         !restores_weights(node) && !has_bodies(node);
}

bool ConstantFolder::spend(int64_t elements) {
  if (elements > budget_) return false;
  budget_ -= elements;
  return true;
}

std::vector<Tensor> ConstantFolder::fold(const Node& node, const OpDef& op,
                                         std::span<const TensorInfo> inputs,
                                         std::span<const TensorInfo> outputs) {
  if (op.has(Trait::View) && outputs.size() == 1 && outputs[0].type == inputs[0].type) {
    return {inputs[0].data->reshaped(outputs[0].shape)};
  }
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  int64_t read = 0;
  int64_t largest = 0;
  for (const TensorInfo& input : inputs) {
    tensors.push_back(input.data ? *input.data : Tensor::view(input.type, input.shape, nullptr));
    if (!input.data) continue;
    read += input.shape.elements();
    largest = std::max(largest, input.shape.elements());
  }
  int64_t written = 0;
  for (const TensorInfo& output : outputs) {
    written += output.shape.elements();
    if (written > read + kMaxGeneratedElements) return {};
  }
  // Shapes, which the rest of the graph waits for, are folded whatever the budget.
  const int64_t growth = written - largest;
  if (growth > static_cast<int64_t>(Shape::kMaxRank) && !spend(growth)) return {};
  if (outputs.size() != 1 || outputs[0].type == DataType::Undefined) return evaluate(node, tensors);
  // Every new input shape folds many small nodes, so the usual case is not inferred twice.
  std::vector<Tensor> results;
  results.emplace_back(outputs[0].type, outputs[0].shape);
  if (written > 0) op.reference({node, tensors, results});
  return results;
}

}  // namespace octet
