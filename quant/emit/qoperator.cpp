// From QDQ to QOperator. Working from the QDQ graph keeps the two formats' numbers the same.

#include "quant/emit/qoperator.h"

#include <algorithm>
#include <cmath>

#include "ops/passes/passes.h"
#include "quant/calibrate/ranges.h"
#include "quant/common/layer.h"
#include "quant/common/rewriter.h"
#include "quant/place/fusion_units.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// Operators that take integers as they are, given one scale on both sides.
bool moves_integers(const Node& node) {
  for (const char* type : {"Concat", "Flatten", "MaxPool", "Reshape", "Slice", "Split", "Squeeze",
                           "Transpose", "Unsqueeze"}) {
    if (node.is(type)) return true;
  }
  return node.is("Resize") && node.attributes.text("mode", "nearest") == "nearest";
}

bool is_dilated(const Node& node) {
  const std::span<const int64_t> dilations = node.attributes.integers("dilations");
  return std::any_of(dilations.begin(), dilations.end(), [](int64_t d) { return d != 1; });
}

class Lowering {
 public:
  explicit Lowering(Graph& graph)
      : graph_(graph), uses_(graph), rewriter_(graph), absorbed_(graph.nodes.size()) {}

  void lower() {
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      if (absorbed_[i] || (moves_integers(node) ? lower_move(node) : lower_compute(node))) continue;
      rewriter_.keep(node);
    }
    rewriter_.finish();
    remove_dead_nodes(graph_);
  }

 private:
  const Node* dequantizer(ValueId value) const {
    const NodeId id = uses_.producer(value);
    return id != NodeId::None && graph_[id].is("DequantizeLinear") ? &graph_[id] : nullptr;
  }

  const Node* sole_reader(ValueId value) const {
    const NodeId id = value == ValueId::None ? NodeId::None : uses_.sole_consumer(value);
    return id == NodeId::None ? nullptr : &graph_[id];
  }

  const Node* quantizer(ValueId value) const {
    const Node* reader = sole_reader(value);
    return reader && reader->is("QuantizeLinear") ? reader : nullptr;
  }

  void absorb(const Node& node) { absorbed_[&node - graph_.nodes.data()] = true; }

  bool lower_move(const Node& node) {
    const Node* first = dequantizer(node.input(0));
    const auto same_scale = [&](const Node* other) {
      return other && other->input(1) == first->input(1);
    };
    if (!first) return false;
    Node moved = node;
    for (size_t i = 0; i < data_input_count(node); ++i) {
      if (!same_scale(dequantizer(node.inputs[i]))) return false;
      moved.inputs[i] = dequantizer(node.inputs[i])->input(0);
    }
    for (ValueId& output : moved.outputs) {
      if (!same_scale(quantizer(output))) return false;
      output = quantizer(output)->output();
    }
    for (const ValueId output : node.outputs) absorb(*quantizer(output));
    rewriter_.keep(std::move(moved));
    return true;
  }

  /// The integer operator for `node`, without its output, or nothing if there is none.
  std::optional<Node> integer_form(const Node& node, const Node& quantize) const {
    Node result{"QLinear" + node.op_type, {}, {}, node.attributes, 1, std::string(kMicrosoftDomain),
                label(graph_, node)};
    for (size_t i = 0; i < data_input_count(node); ++i) {
      const Node* source = dequantizer(node.input(i));
      if (!source || source->inputs.size() != 3) return std::nullopt;
      // Only a layer's weights may have a scale for each channel.
      if (graph_.constant(source->input(1))->size() != 1 && !(is_layer(node) && i == 1)) {
        return std::nullopt;
      }
      result.inputs.insert(result.inputs.end(), source->inputs.begin(), source->inputs.end());
    }
    const Node* bias = dequantizer(node.input(2));
    if (node.input(2) != ValueId::None && !(bias && bias->inputs.size() == 2)) return std::nullopt;
    if (node.is("Gemm")) result.inputs.push_back(bias ? bias->input(0) : ValueId::None);
    result.inputs.insert(result.inputs.end(), {quantize.input(1), quantize.input(2)});

    if (node.is("Conv") || node.is("MatMul")) {
      if (bias) result.inputs.push_back(bias->input(0));
      result.domain.clear();
      result.opset = rewriter_.opset();
    } else if (node.is("Gemm")) {
      result.op_type = "QGemm";
      result.attributes.erase("beta");
    } else if (node.is("AveragePool") && !is_dilated(node)) {
      result.attributes.erase("dilations");
    } else if (!node.is("Add") && !node.is("Mul") && !node.is("GlobalAveragePool") &&
               !node.is("Sigmoid") && !node.is("LeakyRelu")) {
      return std::nullopt;
    }
    return result;
  }

  bool lower_compute(const Node& node) {
    if (node.outputs.size() != 1) return false;
    const Node* reader = sole_reader(node.output());
    const Node* clamp = reader && is_clamp(graph_, *reader) ? reader : nullptr;
    const Node* quantize = quantizer(clamp ? clamp->output() : node.output());
    std::optional<Node> lowered = quantize ? integer_form(node, *quantize) : std::nullopt;
    if (!lowered) return false;
    absorb(*quantize);
    if (clamp) absorb(*clamp);

    const ValueId codes = quantize->output();
    const std::vector<ValueId> limits =
        clamp ? code_limits(*clamp, *quantize) : std::vector<ValueId>{};
    const ValueId unclamped = limits.empty() ? codes : rewriter_.value(codes, "_unclamped");
    lowered->outputs = {unclamped};
    rewriter_.keep(std::move(*lowered));
    if (!limits.empty()) rewriter_.add_into("Clip", {unclamped, limits[0], limits[1]}, {codes});
    return true;
  }

  /// The clamp's limits as codes, or nothing if the type's own range already imposes them.
  std::vector<ValueId> code_limits(const Node& clamp, const Node& quantize) {
    const auto scale = static_cast<float>(number_at(*graph_.constant(quantize.input(1))));
    const Tensor zero_point = *graph_.constant(quantize.input(2));
    const Range codes = code_range(zero_point.type());
    const auto to_code = [&](float x) {
      const float code = std::nearbyint(x / scale) + static_cast<float>(number_at(zero_point));
      return std::max(codes.low, std::min(codes.high, code));
    };
    const auto [low, high] = clamp_limits(graph_, clamp);
    if (to_code(low) == codes.low && to_code(high) == codes.high) return {};
    const auto limit = [&](float x, const char* suffix) {
      const Tensor code = zero_point.type() == DataType::UInt8
                              ? make_scalar(static_cast<uint8_t>(to_code(x)))
                              : make_scalar(static_cast<int8_t>(to_code(x)));
      return rewriter_.constant(code, quantize.output(), suffix);
    };
    return {limit(low, "_min"), limit(high, "_max")};
  }

  Graph& graph_;
  const Uses uses_;
  Rewriter rewriter_;
  std::vector<bool> absorbed_;
};

}  // namespace

void lower_to_qoperator(Graph& graph) {
  edit_graphs(graph, [](Graph& part) { Lowering(part).lower(); });
}

}  // namespace octet::quant
