#pragma once

// Which weights are stored in blocks.

#include <tuple>

#include "quant/common/weight_matrix.h"
#include "quant/place/placement.h"

namespace octet::quant {

/// One matrix, however many nodes read it, under whichever names and either way round.
struct BlockMatrix {
  WeightMatrix matrix;
  std::string reader;                 ///< One of the nodes, for messages.
  std::optional<Layer> layer = {};    ///< One of the products, if there are any.
  std::set<std::string> inputs = {};  ///< The names of the values that those multiply it by.
  bool looked_up = false;
  bool ends_graph = false;  ///< Whether the last layer of a graph reads it.
};

class BlockMatrices {
 public:
  /// Surveys the graph and its bodies. The target must outlive this.
  BlockMatrices(const Graph& graph, const Target& target, int64_t block);

  const std::vector<BlockMatrix>& all() const { return all_; }
  /// The place in `all` of the node's weights, unless they stay in float.
  std::optional<size_t> find(const Graph& graph, const Uses& uses, NodeId node) const;

  size_t readers() const { return readers_; }
  /// By node label, why a layer is left in float.
  const std::map<std::string, std::string>& float_layers() const { return float_layers_; }

 private:
  using Key = std::tuple<const void*, int64_t, int64_t, int>;
  static Key key_of(const WeightMatrix& matrix);

  /// The node's weights, or why they stay in float.
  std::variant<WeightMatrix, std::string> weights_of(const Graph& graph, const Uses& uses,
                                                     NodeId node) const;
  void survey(const Graph& graph);

  const Target& target_;
  int64_t block_;
  std::vector<BlockMatrix> all_;
  std::map<Key, size_t> places_;
  size_t readers_ = 0;
  std::map<std::string, std::string> float_layers_;
};

}  // namespace octet::quant
