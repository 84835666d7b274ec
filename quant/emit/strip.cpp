// Taking quantizers out from around nodes of a QDQ graph.

#include <algorithm>

#include "ops/passes/editor.h"
#include "ops/patterns/match_activation.h"
#include "quant/calibrate/ranges.h"
#include "quant/common/layer.h"
#include "quant/common/opsets.h"
#include "quant/emit/writers.h"
#include "quant/place/selection.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

class Stripper {
 public:
  explicit Stripper(Graph& graph) : graph_(graph), uses_(graph), before_(graph.nodes) {}

  void strip(NodeId id) {
    for (ValueId& input : graph_[id].inputs) {
      const Node* dequantize = producer(input, "DequantizeLinear");
      if (!dequantize) continue;
      if (const Node* quantize = producer(dequantize->input(0), "QuantizeLinear")) {
        input = unquantized(*quantize, *dequantize);
      } else {
        input = folded(*dequantize);
      }
    }
    for (const ValueId output : before_[index_of(id)].outputs) {
      if (output != ValueId::None) release(after_clamps(output));
    }
  }

  bool changed() const {
    return !std::equal(before_.begin(), before_.end(), graph_.nodes.begin(),
                       [](const Node& a, const Node& b) { return a.inputs == b.inputs; });
  }

  /// Puts in the clamps that quantizers stood for, and drops what nothing reads any more.
  void finish() {
    Editor editor(graph_, kQuantizedOpset);
    editor.sweep([&](NodeId /*id*/, const Node& node) {
      if (const auto clamp = clamps_.find(node.output()); clamp != clamps_.end()) {
        editor.add(clamp->second);
      }
    });
    editor.finish();
  }

 private:
  const Node* producer(ValueId value, std::string_view type) const {
    const NodeId id = uses_.producer(value);
    return id != NodeId::None && graph_[id].op_type == type ? &before_[index_of(id)] : nullptr;
  }

  ValueId after_clamps(ValueId value) const {
    const NodeId next = uses_.sole_consumer(value);
    return next != NodeId::None && clamp_bounds(graph_, graph_[next]) ? graph_[next].output()
                                                                      : value;
  }

  ValueId folded(const Node& dequantize) {
    std::vector<Tensor> inputs;
    for (const ValueId input : dequantize.inputs) {
      if (input != ValueId::None && !graph_.constant(input)) return dequantize.output();
      inputs.push_back(input == ValueId::None ? Tensor() : *graph_.constant(input));
    }
    return graph_.add_constant(graph_[dequantize.output()].name, evaluate(dequantize, inputs)[0]);
  }

  /// Other quantizers delete a Relu or Clip that the range implies, so a range that starts at zero
  /// after a layer or a sum has to live on as a Clip.
  ValueId unquantized(const Node& quantize, const Node& dequantize) {
    const ValueId source = quantize.input(0);
    const NodeId maker = uses_.producer(source);
    const Tensor* scale = graph_.constant(quantize.input(1));
    const Tensor* zero = graph_.constant(quantize.input(2));
    if (maker == NodeId::None || !(is_layer(graph_[maker]) || graph_[maker].is("Add")) || !scale ||
        scale->size() != 1) {
      return source;
    }
    const Range codes = code_range(zero ? zero->type() : DataType::UInt8);
    if ((zero ? number_at(*zero) : 0) != codes.low) return source;
    if (!clamps_.contains(quantize.output())) {
      const auto top = static_cast<float>(number_at(*scale)) * (codes.high - codes.low);
      const std::string name = graph_[dequantize.output()].name;
      clamps_[quantize.output()] = {"Clip",
                                    {source, graph_.add_constant(name + "_min", make_scalar(0.0f)),
                                     graph_.add_constant(name + "_max", make_scalar(top))},
                                    {graph_.add_value(name + "_clipped")},
                                    {},
                                    kQuantizedOpset};
    }
    return clamps_[quantize.output()].output();
  }

  /// Lets the readers of a quantized output take it in float, unless they are quantized themselves.
  void release(ValueId value) {
    for (const NodeId q : uses_.consumers(value)) {
      if (graph_[q].op_type != "QuantizeLinear") continue;
      for (const NodeId dq : uses_.consumers(graph_[q].output())) {
        const ValueId result = before_[index_of(dq)].output();
        const std::span<const NodeId> readers = uses_.consumers(result);
        if (!producer(result, "DequantizeLinear") ||
            std::ranges::any_of(readers, [&](NodeId n) { return is_quantized(n); })) {
          continue;
        }
        const ValueId source = unquantized(before_[index_of(q)], before_[index_of(dq)]);
        graph_[dq] = {"Identity", {source}, {result}, {}, kQuantizedOpset};
      }
    }
  }

  bool is_quantized(NodeId id) const {
    const Node& node = before_[index_of(id)];
    if (is_layer(node)) return producer(node.input(1), "DequantizeLinear") != nullptr;
    if (node.output() == ValueId::None) return false;
    return std::ranges::any_of(uses_.consumers(after_clamps(node.output())),
                               [&](NodeId n) { return graph_[n].op_type == "QuantizeLinear"; });
  }

  Graph& graph_;
  const Uses uses_;
  const std::vector<Node> before_;
  std::map<ValueId, Node> clamps_;  ///< By the output of the QuantizeLinear that each replaces.
};

}  // namespace

bool strip_quantizers(Graph& graph, const std::set<std::string>& keys) {
  bool changed = false;
  edit_graphs(graph, [&](Graph& part) {
    Stripper stripper(part);
    for (size_t i = 0; i < part.nodes.size(); ++i) {
      if (keys.contains(node_key(part, part.nodes[i]))) stripper.strip(static_cast<NodeId>(i));
    }
    changed |= stripper.changed();
    stripper.finish();
  });
  return changed;
}

}  // namespace octet::quant
