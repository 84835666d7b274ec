// From QDQ to QOperator. Working from the QDQ graph keeps the two formats' numbers the same.

#include <algorithm>
#include <cmath>

#include "ops/passes/qdq.h"
#include "ops/patterns/match_activation.h"
#include "quant/calibrate/ranges.h"
#include "quant/common/layer.h"
#include "quant/emit/writers.h"
#include "quant/place/fusion_units.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// Operators that take integers as they are, given one scale on both sides.
bool moves_integers(const Node& node) {
  return has_trait(node, Trait::Reshapes) ||
         is_any(node, {"Concat", "MaxPool", "Slice", "Split", "Transpose"}) ||
         (node.is("Resize") && node.attributes.text("mode", "nearest") == "nearest");
}

class Lowering {
 public:
  Lowering(Graph& graph, int opset) : graph_(graph), editor_(graph, opset) {}

  void lower() {
    editor_.sweep([&](NodeId /*id*/, Node& node) {
      if (moves_integers(node)) return lower_move(node);
      lower_compute(node);
    });
    editor_.finish();
  }

 private:
  const Node* dequantizer(ValueId value) const {
    return editor_.producer(value, "DequantizeLinear");
  }

  void lower_move(const Node& node) {
    const Node* first = dequantizer(node.input(0));
    const auto same_scale = [&](const Node* other) {
      return other && other->input(1) == first->input(1);
    };
    if (!first) return;
    Node moved = node;
    for (size_t i = 0; i < data_input_count(node); ++i) {
      if (!same_scale(dequantizer(node.inputs[i]))) return;
      moved.inputs[i] = dequantizer(node.inputs[i])->input(0);
    }
    for (ValueId& output : moved.outputs) {
      if (!same_scale(sole_quantizer(editor_, output))) return;
      output = sole_quantizer(editor_, output)->output();
    }
    editor_.add(std::move(moved));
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

    if (is_any(node, {"Conv", "MatMul"})) {
      if (bias) result.inputs.push_back(bias->input(0));
      result.domain.clear();
      result.opset = node.opset;
    } else if (node.is("Gemm")) {
      result.op_type = "QGemm";
      result.attributes.erase("beta");
    } else if (!is_any(node, {"Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul",
                              "Sigmoid"})) {
      return std::nullopt;
    }
    return result;
  }

  void lower_compute(const Node& node) {
    if (node.outputs.size() != 1) return;
    const Node* reader = editor_.sole_consumer(node.output());
    const Node* clamp = reader && clamp_bounds(graph_, *reader) ? reader : nullptr;
    const Node* quantize = sole_quantizer(editor_, clamp ? clamp->output() : node.output());
    std::optional<Node> lowered = quantize ? integer_form(node, *quantize) : std::nullopt;
    if (!lowered) return;

    const ValueId codes = quantize->output();
    const std::vector<ValueId> limits =
        clamp ? code_limits(*clamp, *quantize) : std::vector<ValueId>{};
    const ValueId unclamped = limits.empty() ? codes : editor_.add_value(codes, "_unclamped");
    lowered->outputs = {unclamped};
    editor_.add(std::move(*lowered));
    if (!limits.empty()) editor_.add_into("Clip", {unclamped, limits[0], limits[1]}, {codes});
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
    const auto [low, high] = *clamp_bounds(graph_, clamp);
    if (to_code(low) == codes.low && to_code(high) == codes.high) return {};
    const auto limit = [&](float x, const char* suffix) {
      const Tensor code = make_code(zero_point.type(), static_cast<int64_t>(to_code(x)));
      return editor_.add_constant(quantize.output(), suffix, code);
    };
    return {limit(low, "_min"), limit(high, "_max")};
  }

  const Graph& graph_;  ///< For its values; the nodes are with the editor.
  Editor editor_;
};

}  // namespace

void lower_to_qoperator(Model& model) {
  edit_graphs(model.graph, [&](Graph& part) { Lowering(part, model.opsets.at("")).lower(); });
}

}  // namespace octet::quant
