#include "quant/place/block_matrices.h"

#include <algorithm>

#include "runtime/graph/subgraphs.h"

namespace octet::quant {

BlockMatrices::BlockMatrices(const Graph& graph, const Target& target, int64_t block)
    : target_(target), block_(block) {
  visit_graphs(graph, [&](const Graph& each) { survey(each); });
}

BlockMatrices::Key BlockMatrices::key_of(const WeightMatrix& matrix) {
  return {matrix.tensor.data(), matrix.rows(), matrix.columns(), matrix.row_axis};
}

std::variant<WeightMatrix, std::string> BlockMatrices::weights_of(const Graph& graph,
                                                                  const Uses& uses,
                                                                  NodeId id) const {
  const Node& node = graph[id];
  if (std::string ignored = target_.settings(graph, node).ignored; !ignored.empty()) return ignored;
  if (target_.profile.rule(node) == Rule::Never) return "the profile leaves it in float";
  const std::optional<WeightMatrix> matrix = node.is("Gather")
                                                 ? table_matrix(graph, node)
                                                 : product_matrix(node, as_layer(graph, uses, id));
  if (!matrix) return "it is not a plain product with constant weights";
  if (2 * matrix->columns() < block_) return "its rows fill less than half a block";
  return *matrix;
}

void BlockMatrices::survey(const Graph& graph) {
  const Uses uses(graph);
  std::optional<size_t> last;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!is_layer(node) && !node.is("Gather")) continue;
    const auto weights = weights_of(graph, uses, static_cast<NodeId>(i));
    const auto* matrix = std::get_if<WeightMatrix>(&weights);
    if (!matrix) {
      if (is_layer(node)) float_layers_[label(graph, node)] = std::get<std::string>(weights);
      continue;
    }
    const auto [place, is_new] = places_.try_emplace(key_of(*matrix));
    if (is_new) {
      place->second = std::ranges::find(all_, *matrix, &BlockMatrix::matrix) - all_.begin();
      if (place->second == all_.size()) all_.push_back({*matrix, describe(graph, node)});
    }
    ++readers_;
    BlockMatrix& found = all_[place->second];
    if (node.is("Gather")) {
      found.looked_up = true;
    } else {
      found.layer = as_layer(graph, uses, static_cast<NodeId>(i));
      found.inputs.insert(graph[node.input(0)].name);
      last = place->second;
    }
  }
  if (last) all_[*last].ends_graph = true;
}

std::optional<size_t> BlockMatrices::find(const Graph& graph, const Uses& uses, NodeId node) const {
  const auto weights = weights_of(graph, uses, node);
  const auto* matrix = std::get_if<WeightMatrix>(&weights);
  return matrix ? std::optional(places_.at(key_of(*matrix))) : std::nullopt;
}

}  // namespace octet::quant
