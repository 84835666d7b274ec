#pragma once

// What the passes and the quantizer change graphs with.

#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

/// The opset of the nodes that a pass adds to a graph that is only run.
constexpr int kRewriteOpset = 21;

/// A graph while it changes. Each change takes time in proportion to what it touches. References
/// to nodes stay valid, but their inputs and outputs must be changed through the editor. Its
/// queries are those of `Uses`, kept up to date.
class Editor {
 public:
  /// For a graph that will be saved, whose new nodes are of `opset`. Call `sweep` once and then
  /// `finish`. A graph that is only run goes through `rewrite` instead.
  Editor(Graph& graph, int opset);

  /// Calls `rule` on each of the graph's own nodes in order. What a call adds is listed after that
  /// node, unless the node reads it; what was added before the sweep is listed first.
  void sweep(const std::function<void(NodeId, Node&)>& rule);
  /// Removes what has no use, and hands the nodes back to the graph.
  void finish();

  /// Values, inputs and outputs; its nodes are with the editor.
  Graph& graph() { return graph_; }
  /// By the id that it had in the graph.
  Node& node(NodeId id) { return nodes_[index_of(id)]; }

  /// Undefined unless the value is a constant. A handle, since adding values moves them.
  Tensor constant(ValueId value) const;
  /// The element type where it follows without shapes; otherwise `Undefined`. Only `rewrite`
  /// follows types through nodes.
  DataType type(ValueId value) const;
  void set_type(ValueId value, DataType type) { links(value).type = type; }
  /// Whether the graph puts the value out.
  bool exposed(ValueId value) const { return links_[index_of(value)].exposed; }
  /// Whether a node reads the value or the graph puts it out; `ValueId::None` is allowed.
  bool is_used(ValueId value) const;

  /// Null for an input, a constant or `ValueId::None`.
  Node* producer(ValueId value) const;
  /// Null unless the producer is the standard operator `op_type`.
  Node* producer(ValueId value, std::string_view op_type) const;
  /// Null unless one input of one node is the value's only use; `ValueId::None` is allowed.
  Node* sole_consumer(ValueId value) const;

  struct Consumer {
    Node* node;
    size_t input;
  };
  std::vector<Consumer> consumers(ValueId value) const;

  /// A new value named after another: in a graph that will be saved, with just `suffix` appended.
  ValueId add_value(ValueId after, std::string_view suffix);
  ValueId add_value(std::string name);
  ValueId add_constant(ValueId after, std::string_view suffix, Tensor tensor);
  /// Makes a node's output a constant; the node goes once it has no other output in use.
  void set_constant(ValueId value, Tensor tensor);

  /// The node takes its outputs from whichever nodes made them so far.
  Node& add(Node node);
  /// Adds a standard operator with one new output, which it returns.
  ValueId add(const std::string& op_type, std::vector<ValueId> inputs, Attributes attributes = {});
  /// The same, with the output named as by `add_value`.
  ValueId add(const std::string& op_type, std::vector<ValueId> inputs, ValueId after,
              std::string_view suffix, Attributes attributes = {});
  /// Adds a standard operator that takes these outputs.
  Node& add_into(const std::string& op_type, std::vector<ValueId> inputs,
                 std::vector<ValueId> outputs, Attributes attributes = {});

  void set_input(Node& node, size_t i, ValueId value);
  void set_inputs(Node& node, const std::vector<ValueId>& values);
  /// Takes `value` from whichever node made it so far.
  void set_output(Node& node, size_t i, ValueId value);
  /// Makes the nodes that read `from` read `to`. A graph output keeps its value.
  void redirect(ValueId from, ValueId to);
  /// Makes the graph put out `to` wherever it put out `from`.
  void redirect_output(ValueId from, ValueId to);

 private:
  friend void rewrite(Graph&, const std::function<void(Editor&, Node&)>&);

  struct Links {
    Node* producer = nullptr;
    size_t output = 0;  // Which of the producer's outputs.
    // May hold nodes that have since stopped reading the value; `reads` is exact.
    std::vector<Consumer> consumers;
    size_t reads = 0;
    bool exposed = false;
    DataType type = DataType::Undefined;
  };

  Editor(Graph& graph, int opset, bool will_be_saved);
  Links& links(ValueId value) { return links_[index_of(value)]; }
  void detach(ValueId value);
  void infer_types(const Node& node);
  void collect_garbage();

  Graph& graph_;
  int opset_;
  bool will_be_saved_;
  size_t own_nodes_;          // The graph's, which come first in `nodes_`.
  std::deque<Node> nodes_;    // A removed node has no outputs.
  std::vector<Node*> order_;  // As `finish` lists them, before it sorts.
  std::vector<Links> links_;
  std::vector<Node*> maybe_dead_;
  std::vector<ValueId> maybe_unused_;
};

/// Calls `rule` on each node in order, and on the nodes that a call adds straight after it. Between
/// calls, whatever lost its last use is removed. Subgraphs are left to the rule.
void rewrite(Graph& graph, const std::function<void(Editor&, Node&)>& rule);

}  // namespace octet
