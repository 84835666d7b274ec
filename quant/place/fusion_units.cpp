#include "quant/place/fusion_units.h"

#include <algorithm>

#include "ops/op.h"
#include "ops/patterns/match_activation.h"
#include "quant/common/layer.h"

namespace octet::quant {
namespace {

bool is_arithmetic(const Node& node) { return is_any(node, {"Add", "Sub", "Mul", "Div"}); }

bool is_elementwise(const Node& node) { return has_trait(node, Trait::Arithmetic); }

template <typename T>
bool contains(const std::vector<T>& list, T item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

class UnitFinder {
 public:
  UnitFinder(const Graph& graph, const Uses& uses, const Profile& profile)
      : graph_(graph), uses_(uses), profile_(profile), taken_(graph.nodes.size()) {}

  std::vector<Unit> find() {
    std::vector<Unit> units;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (taken_[i]) continue;
      Unit& unit = units.emplace_back(unit_at(static_cast<NodeId>(i)));
      for (const NodeId node : unit.nodes) taken_[index_of(node)] = true;
      unit.outputs = graph_[unit.nodes.back()].outputs;
      std::erase(unit.outputs, ValueId::None);
    }
    return units;
  }

 private:
  std::vector<ValueId> variable_inputs(const Node& node, size_t count) const {
    std::vector<ValueId> inputs;
    for (size_t i = 0; i < count; ++i) {
      const ValueId input = node.input(i);
      if (input != ValueId::None && !graph_.constant(input) && !contains(inputs, input)) {
        inputs.push_back(input);
      }
    }
    return inputs;
  }
  std::vector<ValueId> variable_inputs(const Node& node) const {
    return variable_inputs(node, node.inputs.size());
  }

  Unit unit_at(NodeId head) const {
    const Node& node = graph_[head];
    Unit unit{{head}, variable_inputs(node, data_input_count(node)), {}};
    const Rule rule = profile_.rule(node);
    if (rule == Rule::Never || rule == Rule::SharedScale || node.outputs.size() != 1) return unit;
    if (is_layer(node)) {
      while (extend_layer(unit.nodes)) continue;
    } else if (is_elementwise(node) && variable_inputs(node).size() == 1 && !unit.inputs.empty()) {
      unit.nodes = function_of(unit.inputs[0], head);
    } else if (const NodeId next = uses_.sole_consumer(node.output());
               next != NodeId::None && clamp_bounds(graph_, graph_[next]) && fuses(graph_[next])) {
      unit.nodes.push_back(next);
    }
    return unit;
  }

  bool fuses(const Node& node) const {
    if (!node.domain.empty() || node.outputs.size() != 1) return false;
    if (variable_inputs(node).size() != 1) return false;
    return profile_.fused.contains(is_arithmetic(node) ? "ScaleShift" : node.op_type);
  }

  bool extend_layer(std::vector<NodeId>& nodes) const {
    const ValueId value = graph_[nodes.back()].output();
    const std::span<const NodeId> readers = uses_.consumers(value);
    if (uses_.exposed(value) || readers.empty()) return false;
    if (readers.size() == 1) {
      if (!fuses(graph_[readers[0]])) return false;
      nodes.push_back(readers[0]);
      return true;
    }
    // Swish, hard-swish, Mish and GELU, written out, all read their input twice: x * f(x).
    WholeGraph whole(graph_, uses_);
    Cursor cursor{whole, value};
    if (!profile_.fused.contains("Swish") || !take_activation(cursor, has_int8_form)) return false;
    nodes.insert(nodes.end(), cursor.nodes.begin(), cursor.nodes.end());
    return true;
  }

  bool is_function_node(NodeId id, const std::vector<ValueId>& known) const {
    const std::vector<ValueId> inputs = variable_inputs(graph_[id]);
    return !taken_[index_of(id)] && is_elementwise(graph_[id]) &&
           std::ranges::all_of(inputs, [&](ValueId v) { return contains(known, v); });
  }

  /// The longest run of elementwise nodes, starting at `first`, that depends on `source` alone and
  /// shows the rest of the graph only its last value.
  std::vector<NodeId> function_of(ValueId source, NodeId first) const {
    constexpr size_t kLongest = 16;
    std::vector<NodeId> nodes{first};
    std::vector<ValueId> known{source, graph_[first].output()};
    size_t closed = 1;
    while (nodes.size() < kLongest) {
      const NodeId next = next_function_node(nodes, known);
      if (next == NodeId::None) break;
      nodes.push_back(next);
      known.push_back(graph_[next].output());
      if (is_closed(nodes)) closed = nodes.size();
    }
    nodes.resize(closed);
    return nodes;
  }

  NodeId next_function_node(const std::vector<NodeId>& nodes,
                            const std::vector<ValueId>& known) const {
    NodeId next = NodeId::None;
    for (const ValueId value : known) {
      for (const NodeId reader : uses_.consumers(value)) {
        if (reader <= nodes.back() || (next != NodeId::None && reader >= next)) continue;
        if (is_function_node(reader, known)) next = reader;
      }
    }
    return next;
  }

  bool is_closed(const std::vector<NodeId>& nodes) const {
    return std::all_of(nodes.begin(), nodes.end() - 1, [&](NodeId node) {
      const ValueId value = graph_[node].output();
      return !uses_.exposed(value) && std::ranges::all_of(uses_.consumers(value), [&](NodeId n) {
        return contains(nodes, n);
      });
    });
  }

  const Graph& graph_;
  const Uses& uses_;
  const Profile& profile_;
  std::vector<bool> taken_;
};

}  // namespace

std::vector<Unit> find_units(const Graph& graph, const Uses& uses, const Profile& profile) {
  return UnitFinder(graph, uses, profile).find();
}

bool is_linear(const Graph& graph, const Unit& unit) {
  return std::all_of(unit.nodes.begin() + 1, unit.nodes.end(), [&](NodeId id) {
    const Node& node = graph[id];
    return node.is("BatchNormalization") ||
           (is_arithmetic(node) &&
            (graph.constant(node.input(1)) || (graph.constant(node.input(0)) && !node.is("Div"))));
  });
}

size_t data_input_count(const Node& node) {
  if (is_any(node, {"Concat", "Max", "Mean", "Min", "Sum"})) return node.inputs.size();
  return std::min<size_t>(node.inputs.size(), is_layer(node) || is_arithmetic(node) ? 2 : 1);
}

}  // namespace octet::quant
