#include "ops/passes/shape_table.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <unordered_map>
#include <utility>

#include "ops/common/checks.h"
#include "ops/passes/folding.h"
#include "ops/passes/passes.h"
#include "runtime/fail.h"

namespace octet {

namespace {

template <typename T>
void append_bytes(std::string& key, std::span<const T> values) {
  const uint64_t count = values.size();
  key.append(reinterpret_cast<const char*>(&count), sizeof count);
  if (count > 0) key.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

/// Spells out all that inference can see of a node but for its variable inputs; empty if that is
/// too much. Weights stand as their shapes, so `has_weights` rules out copying a fold.
std::string inference_key(const Graph& graph, const Node& node, bool& has_weights) {
  std::string key =
      fmt::format("{} {} {} {}", node.domain, node.op_type, node.opset, node.inputs.size());
  for (const ValueId output : node.outputs) key += output == ValueId::None ? '-' : '+';
  for (const auto& [name, attribute] : node.attributes.entries()) {
    key += fmt::format(" {} {} ", name, attribute.index());
    if (const auto* integer = std::get_if<int64_t>(&attribute)) {
      append_bytes(key, std::span(integer, 1));
    } else if (const auto* real = std::get_if<float>(&attribute)) {
      append_bytes(key, std::span(real, 1));
    } else if (const auto* text = std::get_if<std::string>(&attribute)) {
      append_bytes(key, std::span(*text));
    } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute)) {
      append_bytes(key, std::span(*integers));
    } else if (const auto* tensor = std::get_if<Tensor>(&attribute);
               tensor && tensor->size() == 1) {
      key += to_string(tensor->type()) + to_string(tensor->shape());
      append_bytes(key, std::span(static_cast<const char*>(tensor->data()), tensor->size_bytes()));
    } else {
      return {};
    }
  }
  for (const ValueId input : node.inputs) {
    const Tensor* constant = graph.constant(input);
    key += input == ValueId::None ? '-'
           : constant             ? static_cast<char>('A' + static_cast<int>(constant->type()))
                                  : '+';
    if (!constant) continue;
    append_bytes(key, std::span(constant->shape().begin(), constant->shape().end()));
    if (constant->size() <= Shape::kMaxRank) {
      append_bytes(key,
                   std::span(static_cast<const char*>(constant->data()), constant->size_bytes()));
    } else if (contains(kIndices | kBool, constant->type())) {
      return {};  // Such lists can decide a shape.
    } else {
      has_weights = true;
    }
  }
  return key;
}

}  // namespace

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
  std::unordered_map<std::string, NodeId> last_of_kind;
  const auto end = [&] { return static_cast<uint32_t>(links_.size()); };
  for (const Node& node : graph.nodes) {
    const auto id = static_cast<NodeId>(nodes_.size());
    NodeState& state = nodes_.emplace_back(NodeState{find_op(node), end()});
    for (const ValueId input : node.inputs) {
      if (input != ValueId::None && !graph.constant(input)) links_.push_back(input);
    }
    state.first_output = end();
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None) links_.push_back(output);
    }
    state.end = end();
    if (std::string key = inference_key(graph, node, state.has_weights); !key.empty()) {
      state.twin =
          std::exchange(last_of_kind.try_emplace(std::move(key), NodeId::None).first->second, id);
    }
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
    set(graph_.inputs[i], inputs[i],
        inputs[i].data ? std::make_shared<const Tensor>(inputs[i].data->clone()) : nullptr);
  }
  ConstantFolder folder;

  for (size_t i = 0; i < nodes_.size(); ++i) {
    NodeState& state = nodes_[i];
    bool stale = afresh || state.refused;
    for (size_t link = state.first_input; link < state.first_output; ++link)
      stale |= changed_since(links_[link], before);
    if (stale ? !afresh && copy_twin(state, folder) : folder.spend(state.growth)) continue;
    try {
      infer(graph_.nodes[i], state, folder);
    } catch (const Error& error) {
      fail_within(describe(graph_, graph_.nodes[i]), error);
    }
  }
  complete_ = true;
}

bool ShapeTable::copy_twin(NodeState& state, ConstantFolder& folder) {
  const auto has_inputs_of = [&](const NodeState& twin) {
    for (size_t i = 0; i < state.first_output - state.first_input; ++i) {
      const TensorInfo& own = info(links_[state.first_input + i]);
      const TensorInfo& other = info(links_[twin.first_input + i]);
      if (own.type != other.type || own.shape != other.shape ||
          (own.data == nullptr) != (other.data == nullptr))
        return false;
      if (own.data != other.data && !identical(*own.data, *other.data)) return false;
    }
    return true;
  };
  // A layer often has a few nodes of a kind, on different shapes.
  constexpr int kMostTried = 4;
  NodeId id = state.twin;
  for (int tried = 1; id != NodeId::None && !has_inputs_of(nodes_[index_of(id)]); ++tried) {
    id = tried < kMostTried ? nodes_[index_of(id)].twin : NodeId::None;
  }
  if (id == NodeId::None) return false;
  const NodeState& twin = nodes_[index_of(id)];
  if (twin.refused || (twin.folded && state.has_weights)) return false;
  const size_t outputs = state.end - state.first_output;
  // `infer` checks a new type against the declared one.
  for (size_t i = 0; i < outputs; ++i) {
    if (type(links_[state.first_output + i]) != type(links_[twin.first_output + i])) return false;
  }
  if (!folder.spend(twin.growth)) return false;
  for (size_t i = 0; i < outputs; ++i) {
    set(links_[state.first_output + i], info(links_[twin.first_output + i]),
        share(links_[twin.first_output + i]));
  }
  state.growth = twin.growth;
  state.folded = twin.folded;
  state.refused = false;
  return true;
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
    set(node.outputs[i], outputs[i],
        state.folded ? std::make_shared<const Tensor>(std::move(results[i])) : nullptr);
  }
}

void ShapeTable::set(ValueId value, const TensorInfo& info,
                     std::shared_ptr<const Tensor> elements) {
  const size_t at = slot(value);
  const TensorInfo& old = infos_[at];
  const bool same =
      elements ? old.data && (old.data == elements.get() || identical(*old.data, *elements))
               : !old.data && old.type == info.type && old.shape == info.shape;
  if (same) return;
  const bool empty = info.shape.elements() == 0;  // Throws on a negative or overflowing shape.
  values_[at] = std::move(elements);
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
  result.nodes.shrink_to_fit();
  return result;
}

}  // namespace octet
