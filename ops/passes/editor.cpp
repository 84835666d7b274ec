#include "ops/passes/editor.h"

#include <algorithm>

#include "ops/op.h"
#include "runtime/fail.h"
#include "runtime/graph/sort_nodes.h"

namespace octet {
namespace {

DataType type_attribute(const Node& node, std::string_view name, DataType fallback) {
  for (const auto& [key, value] : node.attributes.entries()) {
    const auto* code = std::get_if<int64_t>(&value);
    if (key == name && code && *code != 0) return static_cast<DataType>(*code);
  }
  return fallback;
}

DataType first_output_type(const Editor& editor, const Node& node) {
  const auto input = [&](size_t i) { return editor.type(node.input(i)); };
  if (!node.domain.empty()) return DataType::Undefined;
  if (has_trait(node, Trait::KeepsType)) return input(0);
  if (node.is("QuantizeLinear")) {
    return node.input(2) != ValueId::None ? input(2)
                                          : type_attribute(node, "output_dtype", DataType::UInt8);
  }
  if (node.is("DequantizeLinear")) return type_attribute(node, "output_dtype", input(1));
  if (node.is("Cast")) return type_attribute(node, "to", DataType::Undefined);
  if (is_any(node, {"CastLike", "Where"})) return input(1);
  if (is_any(node, {"Shape", "Size"})) return DataType::Int64;
  if (node.is("DynamicQuantizeLinear")) return DataType::UInt8;
  return DataType::Undefined;
}

}  // namespace

Editor::Editor(Graph& graph, int opset, bool will_be_saved)
    : graph_(graph),
      opset_(opset),
      will_be_saved_(will_be_saved),
      own_nodes_(graph.nodes.size()),
      links_(graph.values.size()) {
  for (const ValueId input : graph.inputs) links(input).type = graph[input].type;
  for (const ValueId output : graph.outputs) links(output).exposed = true;
  for (Node& node : graph.nodes) add(std::move(node));
  graph.nodes.clear();
}

Editor::Editor(Graph& graph, int opset) : Editor(graph, opset, true) {
  order_.clear();  // The sweep lists them among the new ones.
}

void Editor::sweep(const std::function<void(NodeId, Node&)>& rule) {
  for (size_t i = 0; i < own_nodes_; ++i) {
    order_.push_back(&nodes_[i]);
    try {
      rule(static_cast<NodeId>(i), nodes_[i]);
    } catch (const Error& error) {
      fail_within(describe(graph_, nodes_[i]), error);
    }
  }
}

Tensor Editor::constant(ValueId value) const {
  return value == ValueId::None ? Tensor() : graph_[value].constant;
}

DataType Editor::type(ValueId value) const {
  if (value == ValueId::None) return DataType::Undefined;
  const Tensor* constant = graph_.constant(value);
  return constant ? constant->type() : links_[index_of(value)].type;
}

bool Editor::is_used(ValueId value) const {
  return value != ValueId::None && (links_[index_of(value)].reads > 0 || exposed(value));
}

Node* Editor::producer(ValueId value) const {
  return value == ValueId::None ? nullptr : links_[index_of(value)].producer;
}

Node* Editor::producer(ValueId value, std::string_view op_type) const {
  Node* node = producer(value);
  return node && node->is(op_type) ? node : nullptr;
}

Node* Editor::sole_consumer(ValueId value) const {
  const bool sole = value != ValueId::None && links_[index_of(value)].reads == 1 && !exposed(value);
  return sole ? consumers(value)[0].node : nullptr;
}

std::vector<Editor::Consumer> Editor::consumers(ValueId value) const {
  std::vector<Consumer> result = links_[index_of(value)].consumers;
  std::erase_if(result, [&](const Consumer& r) { return r.node->input(r.input) != value; });
  return result;
}

ValueId Editor::add_value(std::string name) {
  links_.emplace_back();
  return graph_.add_value(std::move(name));
}

ValueId Editor::add_value(ValueId after, std::string_view suffix) {
  const std::string_view base = after == ValueId::None ? "" : std::string_view(graph_[after].name);
  if (will_be_saved_) return add_value(std::string(base).append(suffix));
  // Names made from such names must not grow with the length of a chain.
  return add_value(fmt::format("{}#{}", base.substr(0, base.find('#')), suffix));
}

ValueId Editor::add_constant(ValueId after, std::string_view suffix, Tensor tensor) {
  const ValueId value = add_value(after, suffix);
  set_constant(value, std::move(tensor));
  return value;
}

void Editor::set_constant(ValueId value, Tensor tensor) {
  detach(value);
  graph_[value].type = tensor.type();
  graph_[value].shape = tensor.shape();
  graph_[value].dim_names.resize(tensor.shape().size());
  graph_[value].constant = std::move(tensor);
  maybe_unused_.push_back(value);
}

Node& Editor::add(Node node) {
  Node& added = nodes_.emplace_back(std::move(node));
  order_.push_back(&added);
  for (size_t i = 0; i < added.inputs.size(); ++i) {
    set_input(added, i, std::exchange(added.inputs[i], ValueId::None));
  }
  for (size_t i = 0; i < added.outputs.size(); ++i) {
    set_output(added, i, std::exchange(added.outputs[i], ValueId::None));
  }
  if (!will_be_saved_) infer_types(added);
  maybe_dead_.push_back(&added);
  return added;
}

ValueId Editor::add(const std::string& op_type, std::vector<ValueId> inputs,
                    Attributes attributes) {
  const ValueId after = inputs[0];
  return add(op_type, std::move(inputs), after, op_type, std::move(attributes));
}

ValueId Editor::add(const std::string& op_type, std::vector<ValueId> inputs, ValueId after,
                    std::string_view suffix, Attributes attributes) {
  return add_into(op_type, std::move(inputs), {add_value(after, suffix)}, std::move(attributes))
      .output();
}

Node& Editor::add_into(const std::string& op_type, std::vector<ValueId> inputs,
                       std::vector<ValueId> outputs, Attributes attributes) {
  return add({op_type, std::move(inputs), std::move(outputs), std::move(attributes), opset_});
}

void Editor::set_input(Node& node, size_t i, ValueId value) {
  if (i >= node.inputs.size()) node.inputs.resize(i + 1, ValueId::None);
  const ValueId old = std::exchange(node.inputs[i], value);
  if (old == value) return;
  if (value != ValueId::None) {
    links(value).consumers.push_back({&node, i});
    ++links(value).reads;
  }
  if (old != ValueId::None && --links(old).reads == 0) maybe_unused_.push_back(old);
}

void Editor::set_inputs(Node& node, const std::vector<ValueId>& values) {
  for (size_t i = 0; i < std::max(values.size(), node.inputs.size()); ++i) {
    set_input(node, i, i < values.size() ? values[i] : ValueId::None);
  }
  node.inputs.resize(values.size());
}

void Editor::set_output(Node& node, size_t i, ValueId value) {
  if (value == ValueId::None) return;
  if (const ValueId old = node.outputs[i]; old != ValueId::None) {
    links(value).type = links(old).type;
    links(old).producer = nullptr;
  }
  detach(value);
  node.outputs[i] = value;
  links(value).producer = &node;
  links(value).output = i;
}

void Editor::detach(ValueId value) {
  Node* node = std::exchange(links(value).producer, nullptr);
  if (!node) return;
  node->outputs[links(value).output] = ValueId::None;
  maybe_dead_.push_back(node);
}

void Editor::redirect(ValueId from, ValueId to) {
  for (const Consumer& consumer : consumers(from)) set_input(*consumer.node, consumer.input, to);
  links(from).consumers.clear();
}

void Editor::redirect_output(ValueId from, ValueId to) {
  std::replace(graph_.outputs.begin(), graph_.outputs.end(), from, to);
  links(to).exposed |= std::exchange(links(from).exposed, false);
  maybe_unused_.push_back(from);
}

void Editor::infer_types(const Node& node) {
  const DataType type = first_output_type(*this, node);
  // Looking up a trait takes time, and most nodes have one output.
  const size_t count =
      node.outputs.size() > 1 && has_trait(node, Trait::MovesData) ? node.outputs.size() : 1;
  for (size_t i = 0; i < count; ++i) {
    if (node.output(i) != ValueId::None) links(node.output(i)).type = type;
  }
}

void Editor::collect_garbage() {
  while (!maybe_dead_.empty() || !maybe_unused_.empty()) {
    for (const ValueId value : std::exchange(maybe_unused_, {})) {
      if (is_used(value)) continue;
      graph_[value].constant = {};
      if (Node* node = producer(value)) maybe_dead_.push_back(node);
    }
    for (Node* node : std::exchange(maybe_dead_, {})) {
      const auto used = [&](ValueId output) { return is_used(output); };
      if (std::ranges::any_of(node->outputs, used)) continue;
      for (const ValueId output : std::exchange(node->outputs, {})) {
        if (output != ValueId::None) links(output).producer = nullptr;
      }
      set_inputs(*node, {});
    }
  }
}

void Editor::finish() {
  collect_garbage();
  for (Node* node : order_) {
    if (!node->outputs.empty()) graph_.nodes.push_back(std::move(*node));
  }
  sort_nodes(graph_);
}

void rewrite(Graph& graph, const std::function<void(Editor&, Node&)>& rule) {
  Editor editor(graph, kRewriteOpset, false);
  editor.collect_garbage();
  const auto visit = [&](Node& node) {
    if (node.outputs.empty()) return;
    editor.infer_types(node);
    try {
      rule(editor, node);
    } catch (const Error& error) {
      fail_within(describe(graph, node), error);
    }
    editor.collect_garbage();
  };
  for (size_t i = 0, added = editor.own_nodes_; i < editor.own_nodes_; ++i) {
    visit(editor.nodes_[i]);
    while (added < editor.nodes_.size()) visit(editor.nodes_[added++]);
  }
  editor.finish();
}

}  // namespace octet
