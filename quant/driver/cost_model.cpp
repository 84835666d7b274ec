#include "quant/driver/cost_model.h"

#include <algorithm>

#include "quant/common/layer.h"
#include "quant/place/placement.h"
#include "quant/place/selection.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

/// How much one core gets through in a microsecond: round figures for a core with VNNI.
struct Rates {
  double dense;      ///< Multiply-adds.
  double depthwise;  ///< Multiply-adds, where each output reads one channel.
  double weights;    ///< Elements read.
  double values;     ///< Elements read or written.
};

constexpr Rates kInt8{200e3, 25e3, 40e3, 20e3};
constexpr Rates kFloat{55e3, 12e3, 10e3, 6e3};
constexpr double kStepMicroseconds = 0.2;

/// What one run showed of a value. In a loop it is computed many times.
struct Seen {
  Shape shape;
  double elements = 0;
};

class Workload {
 public:
  Workload(const Graph& graph, const Node& node, const std::map<std::string, Seen>& seen)
      : graph_(graph), node_(node), seen_(seen) {}

  double microseconds(const Rates& rates) const {
    const Seen input = of(node_.input(0));
    const Seen output = of(node_.output());
    if (node_.is("Gather")) return kStepMicroseconds + output.elements / rates.values;
    const Seen weights = of(node_.input(1));
    const bool depthwise = node_.is("Conv") && size(weights, 1) == 1;
    return kStepMicroseconds +
           multiply_adds(input, weights, output) / (depthwise ? rates.depthwise : rates.dense) +
           weights.elements / rates.weights + (input.elements + output.elements) / rates.values;
  }

 private:
  Seen of(ValueId value) const {
    if (value == ValueId::None) return {};
    if (const Tensor* constant = graph_.constant(value)) {
      return {constant->shape(), static_cast<double>(constant->size())};
    }
    const auto entry = seen_.find(graph_[value].name);
    return entry == seen_.end() ? Seen{} : entry->second;
  }

  /// Along an axis, which may count from the end; at least 1.
  static double size(const Seen& value, int axis) {
    return static_cast<double>(std::max<int64_t>(1, split_channels(value.shape, axis).length));
  }

  double multiply_adds(const Seen& input, const Seen& weights, const Seen& output) const {
    const double filter = static_cast<double>(weights.shape.elements()) / size(weights, 0);
    if (node_.is("Conv")) return output.elements * filter;
    if (node_.is("ConvTranspose")) return input.elements * filter;
    if (is_layer(node_)) {
      return output.elements * size(input, node_.attributes.integer("transA", 0) ? 0 : -1);
    }
    // Each step of a recurrent node meets both of its matrices.
    return input.elements / size(input, -1) * (weights.elements + of(node_.input(2)).elements);
  }

  const Graph& graph_;
  const Node& node_;
  const std::map<std::string, Seen>& seen_;
};

template <typename Visit>
void visit_layers(const Graph& graph, const Visit& visit) {
  visit_graphs(graph, [&](const Graph& part) {
    for (const Node& node : part.nodes) {
      if (is_layer(node) || has_weights_to_store(part, node)) visit(part, node);
    }
  });
}

}  // namespace

LayerCosts layer_costs(const Graph& graph, const Tensors& example, const EngineFactory& engines) {
  std::map<std::string, Seen> seen;
  visit_layers(graph, [&](const Graph& part, const Node& node) {
    for (const ValueId value : {node.input(0), node.input(1), node.output()}) {
      if (value != ValueId::None && !part.constant(value)) seen[part[value].name];
    }
  });
  engines.watch("sizing layers", graph, std::span(&example, 1),
                {[&](const std::string& value) { return seen.contains(value); },
                 [&](const std::string& value, const Tensor& tensor) {
                   Seen& entry = seen.at(value);
                   entry = {tensor.shape(), entry.elements + static_cast<double>(tensor.size())};
                 }});
  LayerCosts costs;
  visit_layers(graph, [&](const Graph& part, const Node& node) {
    const Workload work(part, node, seen);
    costs[node_key(part, node)] = {work.microseconds(kInt8),
                                   work.microseconds(kFloat) + kStepMicroseconds};
  });
  return costs;
}

LayerCost total_cost(const LayerCosts& costs) {
  LayerCost total;
  for (const auto& [key, cost] : costs) {
    total.in_int8 += cost.in_int8;
    total.in_float += cost.in_float;
  }
  return total;
}

}  // namespace octet::quant
