#include "quant/emit/blocks.h"

#include <algorithm>

#include "ops/passes/editor.h"
#include "quant/common/opsets.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// A product's input is rounded to 8 bits unless that adds more noise than both this and the
/// weights.
constexpr double kHarmlessNoise = 1e-3;
/// MatMulNBits' `accuracy_level`: the least precision that its input may be given.
constexpr int64_t kFloatInput = 1;
constexpr int64_t kInt8Input = 4;

class BlockWriter {
 public:
  /// `copy` starts as a copy of `graph`, and is what changes.
  BlockWriter(const Graph& graph, Graph& copy, const BlockMatrices& matrices,
              std::span<const BlockWeights> weights)
      : graph_(graph),
        matrices_(matrices),
        weights_(weights),
        uses_(graph),
        editor_(copy, kQuantizedOpset) {}

  void write() {
    editor_.sweep([&](NodeId id, Node& node) {
      edit_bodies(
          node, [&](Graph& body) { BlockWriter(Graph(body), body, matrices_, weights_).write(); });
      const std::optional<size_t> place = matrices_.find(graph_, uses_, id);
      if (!place) return;
      if (node.is("Gather")) {
        write_look_up(graph_[id], *place);
      } else {
        write_product(graph_[id], *place);
      }
    });
    editor_.finish();
  }

 private:
  /// The codes, the scales, and any zero points. The file holds them once for all its graphs.
  std::vector<ValueId> constants(size_t place, ValueId source) {
    std::vector<ValueId>& values = constants_[place];
    if (!values.empty()) return values;
    const BlockWeights& weights = weights_[place];
    values = {editor_.add_constant(source, "_quantized", weights.codes),
              editor_.add_constant(source, "_scale", weights.scales)};
    if (weights.zero_points.defined())
      values.push_back(editor_.add_constant(source, "_zero_point", weights.zero_points));
    return values;
  }

  ValueId list(ValueId after, std::string_view suffix, const std::vector<int64_t>& numbers) {
    return editor_.add_constant(after, suffix, make_tensor({std::ssize(numbers)}, numbers));
  }

  void add_contrib(const Node& replaced, const std::string& op_type, std::vector<ValueId> inputs,
                   ValueId output, const BlockWeights& weights, Attributes attributes) {
    attributes.set("bits", int64_t{weights.bits});
    attributes.set("block_size", weights.block);
    editor_.add({op_type,
                 std::move(inputs),
                 {output},
                 std::move(attributes),
                 1,
                 std::string(kMicrosoftDomain),
                 label(graph_, replaced)});
  }

  void write_product(const Node& node, size_t place) {
    const WeightMatrix& matrix = matrices_.all()[place].matrix;
    const BlockWeights& weights = weights_[place];
    std::vector<ValueId> inputs = constants(place, node.input(1));
    inputs.insert(inputs.begin(), node.input(0));
    const bool has_bias = node.input(2) != ValueId::None;
    const ValueId product = has_bias ? editor_.add_value(node.output(), "_product") : node.output();
    const bool rounds = weights.input_noise <= std::max(weights.noise, kHarmlessNoise);
    add_contrib(node, "MatMulNBits", std::move(inputs), product, weights,
                {{"K", matrix.columns()},
                 {"N", matrix.rows()},
                 {"accuracy_level", rounds ? kInt8Input : kFloatInput}});
    if (has_bias) editor_.add_into("Add", {product, node.input(2)}, {node.output()});
  }

  void write_look_up(const Node& node, size_t place) {
    const WeightMatrix& matrix = matrices_.all()[place].matrix;
    const BlockWeights& weights = weights_[place];
    const ValueId table = node.input(0), result = node.output();
    std::vector<ValueId> inputs = constants(place, table);
    // Runtimes fold this, and a product that is tied to the table reads the codes as they are.
    inputs[0] = editor_.add("Reshape", {inputs[0], list(table, "_shape", {matrix.rows(), -1})},
                            table, "_rows");
    inputs.insert(inputs.begin() + 1, node.input(1));
    const bool padded = matrix.columns() % weights.block != 0;
    const ValueId rows = padded ? editor_.add_value(result, "_padded") : result;
    add_contrib(node, "GatherBlockQuantized", std::move(inputs), rows, weights,
                {{"gather_axis", int64_t{0}}, {"quantize_axis", int64_t{1}}});
    if (!padded) return;
    editor_.add_into("Slice",
                     {rows, list(result, "_start", {0}), list(result, "_end", {matrix.columns()}),
                      list(result, "_axis", {-1})},
                     {result});
  }

  const Graph& graph_;
  const BlockMatrices& matrices_;
  std::span<const BlockWeights> weights_;
  const Uses uses_;
  Editor editor_;
  std::map<size_t, std::vector<ValueId>> constants_;
};

}  // namespace

Graph write_blocks(const Graph& graph, const BlockMatrices& matrices,
                   std::span<const BlockWeights> weights) {
  Graph quantized = graph;
  BlockWriter(graph, quantized, matrices, weights).write();
  return quantized;
}

}  // namespace octet::quant
