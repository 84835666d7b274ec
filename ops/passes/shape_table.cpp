#include "ops/passes/shape_table.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/passes/folding.h"
#include "ops/passes/passes.h"
#include "runtime/fail.h"

namespace octet {

bool identical(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape() &&
         (a.size() == 0 || a.data() == b.data() ||
          std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

ShapeTable::ShapeTable(const Graph& graph)
    : graph_(graph),
      infos_(graph.values.size() + 1),
      values_(infos_.size()),
      versions_(infos_.size()),
      outline_(infos_.size()) {
  for (size_t i = 0; i < graph.values.size(); ++i) {
    const Tensor& constant = graph.values[i].constant;
    if (constant.defined()) infos_[i + 1] = {constant.type(), constant.shape(), &constant};
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != ValueId::None && !graph.constant(input)) reads_.push_back(input);
    }
    nodes_.push_back({find_op(node), reads_.size()});
  }
}

void ShapeTable::update(std::span<const TensorInfo> inputs) {
  if (inputs.size() != graph_.inputs.size()) {
    fail(ErrorCode::InvalidModel, "graph '{}' takes {} input(s), but is given {}", graph_.name,
         graph_.inputs.size(), inputs.size());
  }
  const bool afresh = !std::exchange(complete_, false);
  const uint64_t before = version_++;
  for (size_t i = 0; i < inputs.size(); ++i) {
    set(graph_.inputs[i], inputs[i], inputs[i].data ? inputs[i].data->clone() : Tensor());
  }
  ConstantFolder folder;
  size_t read = 0;
  for (size_t i = 0; i < nodes_.size(); ++i) {
    NodeState& state = nodes_[i];
    bool stale = afresh || state.refused;
    for (; read < state.end_of_reads; ++read) stale |= changed_since(reads_[read], before);
    if (!stale && folder.spend(state.growth)) continue;
    try {
      infer(graph_.nodes[i], state, folder);
    } catch (const Error& error) {
      fail_within(describe(graph_, graph_.nodes[i]), error);
    }
  }
  complete_ = true;
}

void ShapeTable::infer(const Node& node, NodeState& state, ConstantFolder& folder) {
  if (!state.op) fail(ErrorCode::Unsupported, "the operator is not supported");
  operands_.clear();
  bool shaped = true;
  for (const ValueId input : node.inputs) {
    operands_.push_back(info(input));
    shaped &= input == ValueId::None || has_shape(input);
  }
  operands_.resize(node.inputs.size() + node.outputs.size());
  const auto inputs = std::span(operands_).first(node.inputs.size());
  const auto outputs = std::span(operands_).last(node.outputs.size());
  if (shaped) state.op->infer({node, inputs, outputs});

  const int64_t budget = folder.budget();
  const bool foldable = shaped && (state.op->has(Trait::ShapeOnly) ||
                                   ConstantFolder::is_foldable(node, *state.op, inputs));
  std::vector<Tensor> results;
  if (foldable) results = folder.fold(node, *state.op, inputs, outputs);
  state.growth = budget - folder.budget();
  state.folded = !results.empty();
  state.refused = foldable && !state.folded;

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] == ValueId::None) continue;
    if (state.folded) outputs[i] = {results[i].type(), results[i].shape()};
    // An output's type can differ from the declared one only when it changes.
    if (outputs[i].type != type(node.outputs[i]) && outputs[i].type != DataType::Undefined) {
      const Value& declared = graph_[node.outputs[i]];
      if (declared.type != DataType::Undefined && declared.type != outputs[i].type) {
        fail(ErrorCode::InvalidModel, "its output '{}' is {}, but the model declares the type {}",
             declared.name, to_string(outputs[i].type), to_string(declared.type));
      }
    }
    set(node.outputs[i], outputs[i], state.folded ? std::move(results[i]) : Tensor());
  }
}

void ShapeTable::set(ValueId value, const TensorInfo& info, Tensor elements) {
  const size_t at = slot(value);
  const TensorInfo& old = infos_[at];
  const bool same = elements.defined()
                        ? old.data && identical(*old.data, elements)
                        : !old.data && old.type == info.type && old.shape == info.shape;
  if (same) return;
  const bool empty = info.shape.elements() == 0;  // Throws on a negative or overflowing shape.
  values_[at] = elements.defined() ? std::make_shared<const Tensor>(std::move(elements)) : nullptr;
  infos_[at] = {info.type, info.shape, values_[at].get()};
  versions_[at] = version_;
  outline_[at] =
      static_cast<uint16_t>(static_cast<size_t>(info.type) << 8 | info.shape.size() << 2 |
                            (empty ? 2 : 0) | (values_[at] ? 1 : 0));
}

Graph ShapeTable::remaining_graph() const {
  Graph result{graph_.name, graph_.values, {}, graph_.inputs, graph_.outputs};
  for (size_t i = 0; i < result.values.size(); ++i) {
    Value& value = result.values[i];
    value.type = infos_[i + 1].type;
    if (!value.constant.defined()) value.shape.reset();
  }
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (!nodes_[i].folded) result.nodes.push_back(graph_.nodes[i]);
  }
  remove_dead_nodes(result);
  return result;
}

}  // namespace octet
