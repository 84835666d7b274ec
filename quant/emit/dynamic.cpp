// Dynamic quantization: with a range for each token, or with one for each tensor, in the form that
// ONNX Runtime writes and fuses.

#include "ops/passes/editor.h"
#include "ops/passes/row_quantization.h"
#include "quant/common/opsets.h"
#include "quant/common/weight_matrix.h"
#include "quant/correct/tuning.h"
#include "quant/emit/stored_weights.h"
#include "quant/emit/writers.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// The weights with each column multiplied by its factor, if there are factors.
Tensor scaled_columns(const WeightMatrix& matrix, const std::vector<float>& factors) {
  if (factors.empty()) return matrix.tensor;
  Tensor scaled = matrix.tensor.clone();
  float* weight = scaled.values<float>().data();
  const Shape& shape = scaled.shape();
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) *weight++ *= factors[matrix.row_axis == 0 ? j : i];
  }
  return scaled;
}

/// What the writers of a graph and of its bodies share.
struct Task {
  const Target& target;
  QuantizeResult& result;
  /// The tables that get a scale for each row, so that a product with one has the same codes.
  std::vector<WeightMatrix> tables = {};

  Rule rule(const Graph& graph, const Node& node) const {
    return target.settings(graph, node).ignored.empty() ? target.profile.rule(node) : Rule::Never;
  }
  bool by_token() const { return target.profile.dynamic_by_token; }
};

class DynamicWriter {
 public:
  /// `copy` starts as a copy of `graph`, and is what changes.
  DynamicWriter(const Graph& graph, Graph& copy, const Task& task)
      : graph_(graph),
        task_(task),
        uses_(graph),
        editor_(copy, kQuantizedOpset),
        weights_(editor_) {}

  void write() {
    editor_.sweep([&](NodeId id, Node& node) { write_node(id, node); });
    editor_.finish();
  }

 private:
  void write_node(NodeId id, Node& node) {
    edit_bodies(node, [&](Graph& body) { DynamicWriter(Graph(body), body, task_).write(); });
    const Rule rule = task_.rule(graph_, node);
    const std::optional<Layer> layer = as_layer(graph_, uses_, id);
    // Convolutions stay in float: finding each one's range would cost what integers save.
    const std::optional<WeightMatrix> matrix = product_matrix(node, layer);
    if (rule == Rule::Weights && has_weights_to_store(graph_, node)) {
      if (node.is("Gather") && task_.by_token()) {
        weights_.look_up_rows(graph_[id], format_of(node));
      } else {
        weights_.store_as_integers(node, format_of(node));
      }
    } else if (rule == Rule::Always && matrix) {
      write_product(*matrix, graph_[id]);
    } else {
      if (is_layer(node)) {
        const std::string ignored = task_.target.settings(graph_, node).ignored;
        task_.result.float_layers[label(graph_, node)] =
            !ignored.empty()            ? ignored
            : rule != Rule::Always      ? "the profile leaves it in float"
            : layer && !node.is("Gemm") ? "a convolution needs calibration"
                                        : "it is not a plain product with constant weights";
      }
      return;
    }
    ++task_.result.quantized_layers;
  }

  WeightFormat format_of(const Node& node) const {
    return weight_format(graph_, node, task_.target);
  }

  /// A value divided by its spread, and quantized. Its readers share that.
  const QuantizedRows& quantized(ValueId value, std::vector<float> spread) {
    const auto [entry, is_new] = quantized_.try_emplace(value);
    QuantizedRows& input = entry->second;
    if (!is_new) return input;
    if (!spread.empty()) {
      for (float& factor : spread) factor = 1 / factor;
      const ValueId factors =
          editor_.add_constant(value, "_evener", make_tensor({std::ssize(spread)}, spread));
      value = editor_.add("Mul", {value, factors}, value, "_even");
    }
    if (task_.by_token()) return input = spell_row_quantization(editor_, value);
    input = {editor_.add_value(value, "_quantized"), editor_.add_value(value, "_scale"),
             editor_.add_value(value, "_zero_point")};
    editor_.add_into("DynamicQuantizeLinear", {value},
                     {input.codes, input.scales, input.zero_points});
    return input;
  }

  void write_product(const WeightMatrix& matrix, const Node& node) {
    const ValueId weights = node.input(1), result = node.output();
    const std::vector<float> spread =
        norm_spread(graph_, uses_, node.input(0), static_cast<size_t>(matrix.columns()));
    const RoundedWeights rounded =
        round_to_nearest(scaled_columns(matrix, spread), matrix.row_axis, format_of(node));
    const Tensor bytes = matrix.row_axis == 0 ? transposed(rounded.codes) : rounded.codes;
    const bool tied = spread.empty() && std::ranges::count(task_.tables, matrix) > 0;
    const ValueId codes =
        tied ? weights_.tied_codes(weights, bytes) : weights_.codes(weights, bytes);
    const ValueId weight_scales = weights_.scales(weights, rounded.scales);
    const QuantizedRows& input = quantized(node.input(0), spread);

    const Attributes to_float = {{"to", static_cast<int64_t>(DataType::Float32)}};
    std::vector<ValueId> factors;
    if (task_.by_token()) {
      const ValueId sums = spell_row_product(editor_, input, codes, bytes, label(graph_, node));
      const ValueId floats = editor_.add("Cast", {sums}, result, "_unscaled", to_float);
      factors = {editor_.add("Mul", {floats, input.scales}, result, "_by_row"), weight_scales};
    } else {
      const ValueId zero = editor_.add_constant(
          weights, "_zero_point", {DataType::Int8, editor_.constant(weight_scales).shape()});
      const ValueId sums = editor_.add_value(result, "_int32");
      editor_.add_into("MatMulInteger", {input.codes, codes, input.zero_points, zero}, {sums})
          .name = label(graph_, node);
      factors = {editor_.add("Cast", {sums}, result, "_unscaled", to_float),
                 editor_.add("Mul", {input.scales, weight_scales}, result, "_scales")};
    }
    if (node.input(2) == ValueId::None) {
      editor_.add_into("Mul", factors, {result});
    } else {
      const ValueId product = editor_.add("Mul", factors, result, "_product");
      editor_.add_into("Add", {product, node.input(2)}, {result});
    }
  }

  const Graph& graph_;
  const Task& task_;
  const Uses uses_;
  Editor editor_;
  WeightWriter weights_;
  std::map<ValueId, QuantizedRows> quantized_;
};

}  // namespace

Graph write_dynamic(const Graph& graph, const Target& target, QuantizeResult& result) {
  Task task{target, result};
  visit_graphs(graph, [&](const Graph& each) {
    for (const Node& node : each.nodes) {
      const std::optional<WeightMatrix> table = table_matrix(each, node);
      if (table && task.by_token() && task.rule(each, node) == Rule::Weights)
        task.tables.push_back(*table);
    }
  });
  Graph quantized = graph;
  DynamicWriter(graph, quantized, task).write();
  return quantized;
}

}  // namespace octet::quant
