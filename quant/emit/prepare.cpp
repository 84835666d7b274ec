#include "quant/emit/prepare.h"

#include "ops/passes/passes.h"
#include "quant/common/layer.h"
#include "quant/common/opsets.h"
#include "quant/emit/pools.h"
#include "quant/emit/upgrade_resize.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

/// Folds Gemm's alpha and beta into its constants, and spreads a bias of shape [] or [1, N] to [N].
void normalize_bias(Graph& graph, const Layer& layer) {
  Node& node = graph[layer.node];
  const size_t channels = layer.channels() * (node.is("ConvTranspose") ? layer.groups : 1);
  std::vector<float> bias(channels);
  std::string name = label(graph, node) + "_bias";
  if (node.input(2) != ValueId::None) {
    const Tensor* given = graph.constant(node.input(2));
    if (!given || !node.is("Gemm")) return;
    const bool by_column = given->size() == channels && !given->shape().empty() &&
                           static_cast<size_t>(given->shape().back()) == channels;
    if (given->size() != 1 && !by_column) return;
    const float beta = node.attributes.real("beta", 1);
    for (size_t c = 0; c < channels; ++c) {
      bias[c] = beta * static_cast<float>(number_at(*given, by_column ? c : 0));
    }
    name = graph[node.input(2)].name;
  }
  node.inputs.resize(3);
  node.inputs[2] = graph.add_constant(name, make_tensor({std::ssize(bias)}, bias));
  if (const float alpha = node.attributes.real("alpha", 1); alpha != 1) {
    Tensor weights = layer.weights.clone();
    for (float& weight : weights.values<float>()) weight *= alpha;
    node.inputs[1] = graph.add_constant(graph[node.inputs[1]].name, weights);
  }
  node.attributes.erase("alpha");
  node.attributes.erase("beta");
}

void normalize_layers(Graph& graph) {
  const Uses uses(graph);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i].is("MatMul")) continue;
    if (const auto layer = as_layer(graph, uses, static_cast<NodeId>(i))) {
      normalize_bias(graph, *layer);
    }
  }
  remove_dead_nodes(graph);
}

/// Comes before placement, so that the new nodes get quantizers too, and a refusal costs no time.
void respell_movers(Graph& graph) {
  Editor editor(graph, kQuantizedOpset);
  editor.sweep([&](NodeId /*id*/, Node& node) {
    upgrade_resize(editor, node);
    if (node.is("AveragePool")) trim_average_pool(node);
  });
  editor.finish();
}

}  // namespace

void prepare(Graph& graph) {
  expand_operators(graph);
  require_supported(graph);
  simplify(graph);
  edit_graphs(graph, respell_movers);
  edit_graphs(graph, normalize_layers);
}

}  // namespace octet::quant
