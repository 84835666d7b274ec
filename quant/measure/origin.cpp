#include "quant/measure/origin.h"

#include <algorithm>

#include "ops/passes/qdq.h"
#include "quant/common/layer.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

bool only_carries(const Node& node) {
  return has_trait(node, Trait::MovesData) || has_trait(node, Trait::View) || is_q_or_dq(node) ||
         is_any(node, {"Cast", "Resize", "Upsample", "Pad"});
}

bool pools(const Node& node) {
  return node.op_type.ends_with("Pool") || is_any(node, {"ReduceMean", "ReduceSum", "ReduceMax"});
}

class Tracer {
 public:
  explicit Tracer(const Graph& graph) : graph_(graph), uses_(graph) {}

  /// Returns the input of the graph that the trail leads to, if it does. `computed` says whether
  /// it has passed any arithmetic.
  ValueId trace(ValueId value, Origin& origin, bool& computed) const {
    constexpr int kMostSteps = 32;
    for (int step = 0; step < kMostSteps; ++step) {
      const Node* node = producer(value);
      if (!node) return value;
      if (node->is("If")) {
        value = trace_branch(*node, value, origin, computed);
        continue;
      }
      if (note_end(*node, value, origin)) break;
      const auto variables = std::ranges::count_if(node->inputs, [&](ValueId input) {
        return input != ValueId::None && !graph_.constant(input);
      });
      origin.joined |= node->is("Concat");
      origin.pooled |= pools(*node);
      if (!only_carries(*node) && !pools(*node)) {
        const bool squashes = is_any(*node, {"Sigmoid", "HardSigmoid"});
        const bool affine = is_any(*node, {"Add", "Sub", "Mul", "Div", "BatchNormalization"});
        origin.squashed |= squashes && !computed;
        origin.saturated |= squashes || is_any(*node, {"Softmax", "Exp"});
        origin.activated |= !affine;
        origin.mixed |= affine && variables > 1;
        computed = true;
      }
      const bool swapped = graph_.constant(node->input(0)) && !only_carries(*node);
      value = node->input(swapped ? 1 : 0);
    }
    return ValueId::None;
  }

 private:
  const Node* producer(ValueId value) const {
    const NodeId id = uses_.producer(value);
    return id == NodeId::None ? nullptr : &graph_[id];
  }

  /// Returns the outer value that the trail leads to, if it does.
  ValueId trace_branch(const Node& node, ValueId value, Origin& origin, bool& computed) const {
    const Graph& branch = node.attributes.graph("then_branch");
    const size_t index = std::ranges::find(node.outputs, value) - node.outputs.begin();
    if (index >= branch.outputs.size()) return ValueId::None;
    const ValueId input = Tracer(branch).trace(branch.outputs[index], origin, computed);
    const size_t from_end = branch.inputs.end() - std::ranges::find(branch.inputs, input);
    return from_end > node.captures ? ValueId::None : node.input(node.inputs.size() - from_end);
  }

  /// Notes what the node is if the trail ends at it.
  bool note_end(const Node& node, ValueId value, Origin& origin) const {
    if (is_layer(node) || node.op_type == "MatMulNBits") {
      origin.layer = true;
      origin.channels = channels_of(node);
    } else if (normalizes(node)) {
      origin.normalized = true;
    } else if (is_any(node, {"ArgMax", "ArgMin", "Multinomial"}) ||
               (node.is("TopK") && value == node.output(1))) {
      origin.picked = true;
    } else {
      return has_trait(node, Trait::Heavy) || has_bodies(node);
    }
    return true;
  }

  int64_t channels_of(const Node& layer) const {
    if (!is_layer(layer)) return layer.attributes.integer("N", 0);
    const Node* dequantize = producer(layer.input(1));
    const Tensor* weights = graph_.constant(
        dequantize && is_q_or_dq(*dequantize) ? dequantize->input(0) : layer.input(1));
    if (!weights || weights->shape().empty()) return 0;
    const Shape& shape = weights->shape();
    if (shape.size() == 1) return 1;
    if (layer.is("ConvTranspose")) return shape[1] * layer.attributes.integer("group", 1);
    return layer.is("Conv") || layer.attributes.integer("transB", 0) != 0 ? shape[0] : shape.back();
  }

  /// As one operator, or spelled out as a product or quotient with a root.
  bool normalizes(const Node& node) const {
    if (node.op_type.ends_with("Normalization")) return !node.is("BatchNormalization");
    if (!is_any(node, {"Mul", "Div"})) return false;
    constexpr int kMostSteps = 4;
    const Node* factor = producer(node.input(1));
    for (int step = 0; factor && step < kMostSteps; ++step) {
      if (is_any(*factor, {"Sqrt", "ReduceL2"})) return true;
      factor = producer(factor->input(graph_.constant(factor->input(0)) ? 1 : 0));
    }
    return false;
  }

  const Graph& graph_;
  const Uses uses_;
};

/// For each value, whether it depends on one of these operators.
std::vector<bool> follow(const Graph& graph, std::initializer_list<std::string_view> op_types) {
  const auto is_wanted = [&](const Node& node) { return is_any(node, op_types); };
  const auto holds_one = [&](const std::shared_ptr<const Graph>& body) {
    return any_graph(*body,
                     [&](const Graph& g) { return std::ranges::any_of(g.nodes, is_wanted); });
  };
  std::vector<bool> follows(graph.values.size());
  for (const Node& node : graph.nodes) {
    const auto marked = [&](ValueId v) { return v != ValueId::None && follows[index_of(v)]; };
    const bool after = is_wanted(node) || std::ranges::any_of(node.inputs, marked) ||
                       std::ranges::any_of(bodies_of(node), holds_one);
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None) follows[index_of(output)] = after;
    }
  }
  return follows;
}

std::vector<const Tensor*> constants_of(const Graph& graph) {
  std::vector<const Tensor*> constants;
  for (const Value& value : graph.values) {
    constants.push_back(value.constant.defined() ? &value.constant : nullptr);
  }
  return constants;
}

/// `tables` has each value that is a constant, here or in an outer graph.
std::vector<int64_t> indexed_rows(const Graph& graph, const std::vector<const Tensor*>& tables) {
  std::vector<int64_t> rows(graph.values.size());
  const auto bound = [&](ValueId value, int64_t count) {
    if (value == ValueId::None || count == 0) return;
    int64_t& least = rows[index_of(value)];
    least = least == 0 ? count : std::min(least, count);
  };
  const auto table_of = [&](ValueId v) {
    return v == ValueId::None ? nullptr : tables[index_of(v)];
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Tensor* table = table_of(node->input(0));
    if (table && (node->is("Gather") || node->op_type == "GatherBlockQuantized")) {
      if (!table->shape().empty() && node->attributes.integer("axis", 0) == 0) {
        bound(node->input(1), table->shape()[0]);
      }
    } else if (only_carries(*node) && node->output() != ValueId::None) {
      bound(node->input(0), rows[index_of(node->output())]);
    }
    for (const std::shared_ptr<const Graph>& body : bodies_of(*node)) {
      const auto outer = std::span(node->inputs).last(node->captures);
      const auto inner = std::span(body->inputs).last(node->captures);
      std::vector<const Tensor*> inside = constants_of(*body);
      for (size_t i = 0; i < outer.size(); ++i) inside[index_of(inner[i])] = table_of(outer[i]);
      const std::vector<int64_t> found = indexed_rows(*body, inside);
      for (size_t i = 0; i < outer.size(); ++i) bound(outer[i], found[index_of(inner[i])]);
    }
  }
  return rows;
}

}  // namespace

std::vector<Origin> trace_outputs(const Graph& graph) {
  const Tracer tracer(graph);
  const std::vector<bool> suppressed = follow(graph, {"NonMaxSuppression"});
  const std::vector<bool> ranked = follow(graph, {"TopK"});
  const std::vector<bool> rounded = follow(graph, {"Ceil", "Round"});
  const std::vector<bool> drawn =
      follow(graph, {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"});
  std::vector<Origin> origins;
  for (const ValueId output : graph.outputs) {
    Origin& origin = origins.emplace_back();
    bool computed = false;
    tracer.trace(output, origin, computed);
    origin.suppressed = suppressed[index_of(output)];
    origin.ranked = origin.suppressed || ranked[index_of(output)];
    origin.performed = rounded[index_of(output)] && drawn[index_of(output)];
  }
  return origins;
}

std::vector<int64_t> indexed_rows(const Graph& graph) {
  return indexed_rows(graph, constants_of(graph));
}

}  // namespace octet::quant
