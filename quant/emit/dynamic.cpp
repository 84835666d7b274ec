// Dynamic quantization, in the form that ONNX Runtime writes and every runtime therefore knows.

#include "ops/passes/editor.h"
#include "quant/common/opsets.h"
#include "quant/correct/tuning.h"
#include "quant/emit/stored_weights.h"
#include "quant/emit/writers.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

class DynamicWriter {
 public:
  /// `copy` starts as a copy of `graph`, and is what changes.
  DynamicWriter(const Graph& graph, Graph& copy, const Target& target, QuantizeResult& result)
      : graph_(graph),
        target_(target),
        result_(result),
        uses_(graph),
        editor_(copy, kQuantizedOpset),
        weights_(editor_) {}

  void write() {
    editor_.sweep([&](NodeId id, Node& node) { write_node(id, node); });
    editor_.finish();
  }

 private:
  void write_node(NodeId id, Node& node) {
    edit_bodies(node,
                [&](Graph& body) { DynamicWriter(Graph(body), body, target_, result_).write(); });
    const std::string ignored = target_.settings(graph_, node).ignored;
    const Rule rule = ignored.empty() ? target_.profile.rule(node) : Rule::Never;
    const std::optional<Layer> layer = as_layer(graph_, uses_, id);
    if (rule == Rule::Weights && has_weights_to_store(graph_, node)) {
      weights_.store_as_integers(node, weight_format(graph_, node, target_));
    } else if (rule == Rule::Always && layer && is_plain_product(node)) {
      write_product(*layer, graph_[id]);
    } else {
      if (is_layer(node)) {
        result_.float_layers[label(graph_, node)] =
            !ignored.empty()            ? ignored
            : rule != Rule::Always      ? "the profile leaves it in float"
            : layer && !node.is("Gemm") ? "a convolution needs calibration"
                                        : "it is not a plain product with constant weights";
      }
      return;
    }
    ++result_.quantized_layers;
  }

  /// Convolutions stay in float: finding each one's range would cost what integers save.
  static bool is_plain_product(const Node& node) {
    if (node.input(0) == ValueId::None) return false;
    return node.is("MatMul") ||
           (node.is("Gemm") && node.attributes.integer("transA", 0) == 0 &&
            node.attributes.real("alpha", 1) == 1 && node.attributes.real("beta", 1) == 1);
  }

  /// The codes, scale and zero point of a value divided by its spread. Its readers share them.
  const std::vector<ValueId>& quantized(ValueId value, std::vector<float> spread) {
    std::vector<ValueId>& outputs = quantized_[value];
    if (outputs.empty()) {
      if (!spread.empty()) {
        for (float& factor : spread) factor = 1 / factor;
        const ValueId factors =
            editor_.add_constant(value, "_evener", make_tensor({std::ssize(spread)}, spread));
        value = editor_.add("Mul", {value, factors}, value, "_even");
      }
      outputs = {editor_.add_value(value, "_quantized"), editor_.add_value(value, "_scale"),
                 editor_.add_value(value, "_zero_point")};
      editor_.add_into("DynamicQuantizeLinear", {value}, outputs);
    }
    return outputs;
  }

  void write_product(const Layer& layer, const Node& node) {
    Matrix matrix = layer.matrix();
    const std::vector<float> spread = norm_spread(graph_, uses_, node.input(0), matrix.columns);
    for (size_t r = 0; r < matrix.rows; ++r) {
      for (size_t c = 0; c < spread.size(); ++c) matrix.row(r)[c] *= spread[c];
    }
    const Shape shape{static_cast<int64_t>(matrix.columns), static_cast<int64_t>(matrix.rows)};
    const RoundedWeights rounded =
        round_to_nearest(matrix.to_tensor(shape, 1), 1, weight_format(graph_, node, target_));
    const std::vector<ValueId>& input = quantized(node.input(0), spread);
    const ValueId weights = node.input(1);
    const ValueId result = node.output();

    const ValueId weight_scales = weights_.scales(weights, rounded.scales);
    const ValueId zero = editor_.add_constant(
        weights, "_zero_point", {DataType::Int8, editor_.constant(weight_scales).shape()});
    const ValueId codes = weights_.codes(weights, rounded.codes);
    const ValueId sums = editor_.add_value(result, "_int32");
    editor_.add_into("MatMulInteger", {input[0], codes, input[2], zero}, {sums}).name =
        label(graph_, node);
    const ValueId floats = editor_.add("Cast", {sums}, result, "_unscaled",
                                       {{"to", static_cast<int64_t>(DataType::Float32)}});
    const ValueId scales = editor_.add("Mul", {input[1], weight_scales}, result, "_scales");
    if (node.input(2) == ValueId::None) {
      editor_.add_into("Mul", {floats, scales}, {result});
    } else {
      const ValueId product = editor_.add("Mul", {floats, scales}, result, "_product");
      editor_.add_into("Add", {product, node.input(2)}, {result});
    }
  }

  const Graph& graph_;
  const Target& target_;
  QuantizeResult& result_;
  const Uses uses_;
  Editor editor_;
  WeightWriter weights_;
  std::map<ValueId, std::vector<ValueId>> quantized_;
};

}  // namespace

Graph write_dynamic(const Graph& graph, const Target& target, QuantizeResult& result) {
  Graph quantized = graph;
  DynamicWriter(graph, quantized, target, result).write();
  return quantized;
}

}  // namespace octet::quant
