#pragma once

#include <string>
#include <utility>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// The first opset with a scale for each channel; every quantized model is raised to it.
constexpr int kQuantizedOpset = 13;
/// Below this, 16-bit quantizers are ONNX Runtime's own operators.
constexpr int kFirst16BitOpset = 21;

/// Rebuilds a graph's list of nodes in order. The old nodes stay readable until `finish`.
class Rewriter {
 public:
  explicit Rewriter(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      if (node.domain.empty()) opset_ = std::max(opset_, node.opset);
    }
  }

  int opset() const { return opset_; }
  void keep(Node node) { nodes_.push_back(std::move(node)); }

  /// Appends a standard node with a new output, named `base` and `suffix`.
  ValueId add(std::string type, std::vector<ValueId> inputs, ValueId base, std::string_view suffix,
              Attributes attributes = {}) {
    const ValueId output = value(base, suffix);
    add_into(std::move(type), std::move(inputs), {output}, std::move(attributes));
    return output;
  }

  Node& add_into(std::string type, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
                 Attributes attributes = {}) {
    return nodes_.emplace_back(Node{std::move(type), std::move(inputs), std::move(outputs),
                                    std::move(attributes), opset_});
  }

  ValueId value(ValueId base, std::string_view suffix) {
    return graph_.add_value(std::string(graph_[base].name).append(suffix));
  }

  ValueId constant(Tensor tensor, ValueId base, std::string_view suffix) {
    return graph_.add_constant(std::string(graph_[base].name).append(suffix), std::move(tensor));
  }

  void finish() { graph_.nodes = std::move(nodes_); }

 private:
  Graph& graph_;
  std::vector<Node> nodes_;
  int opset_ = kQuantizedOpset;
};

}  // namespace octet::quant
