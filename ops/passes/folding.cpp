#include "ops/passes/folding.h"

#include <algorithm>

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

bool ConstantFolder::is_foldable(const Graph& graph, const Node& node, const OpDef& op) {
  const auto is_known = [&](ValueId id) { return id == ValueId::None || graph.constant(id); };
  return !op.has(Trait::Random) && std::all_of(node.inputs.begin(), node.inputs.end(), is_known) &&
         !node.is("DequantizeLinear") && !has_bodies(node);
}

std::vector<Tensor> ConstantFolder::fold(const Node& node, const OpDef& op,
                                         std::span<const TensorInfo> inputs,
                                         std::span<const TensorInfo> outputs) {
  if (op.has(Trait::View) && outputs.size() == 1 && outputs[0].type == inputs[0].type) {
    return {inputs[0].data->reshaped(outputs[0].shape)};
  }
  std::vector<Tensor> tensors;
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
  if (const int64_t growth = written - largest; growth > static_cast<int64_t>(Shape::kMaxRank)) {
    if (growth > budget_) return {};
    budget_ -= growth;
  }
  return evaluate(node, tensors);
}

}  // namespace octet
