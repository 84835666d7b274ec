#include "quant/place/weight_uses.h"

#include <algorithm>
#include <bit>

#include "quant/common/layer.h"
#include "quant/place/fusion_units.h"
#include "quant/place/selection.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

/// The codes of smaller weights are written for each reader anyway.
constexpr size_t kLeastShared = 4096;

/// Such a table is a model's bulk, as in one that only averages word vectors, so int8 pays in size.
bool is_large_embedding(const Tensor& table) {
  return table.size() >= 1 << 20 && table.shape().size() == 2 && table.shape()[1] >= 32;
}

bool multiplies(const Node& node) {
  return is_layer(node) || is_any(node, {"Attention", "Einsum", "GRU", "LSTM", "RNN"});
}

/// Whether the node's outputs are made of this input's numbers, as against placed or chosen by
/// them.
bool passes_on(const Node& node, size_t input) {
  if (node.is("Where")) return input > 0;
  if (is_any(node, {"ScatterElements", "ScatterND"})) return input != 1;
  return input < data_input_count(node) || has_trait(node, Trait::Elementwise) || has_bodies(node);
}

/// By value, whether its numbers reach a layer. A body's outputs are taken to.
std::vector<bool> find_feeders(const Graph& graph, bool is_body) {
  const auto has_layer = [](const Graph& part) {
    return std::ranges::any_of(part.nodes, multiplies);
  };
  std::vector<bool> feeds(graph.values.size());
  for (const ValueId output : graph.outputs) feeds[index_of(output)] = is_body;
  const auto is_feeder = [&](ValueId v) { return v != ValueId::None && feeds[index_of(v)]; };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool takes =
        multiplies(*node) || std::ranges::any_of(bodies_of(*node), [&](const auto& body) {
          return any_graph(*body, has_layer);
        });
    if (!takes && std::ranges::none_of(node->outputs, is_feeder)) continue;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] != ValueId::None && (takes || passes_on(*node, i)))
        feeds[index_of(node->inputs[i])] = true;
    }
  }
  return feeds;
}

/// The same for weights and their transpose. Others that meet by chance only go uncorrected.
uint64_t fingerprint(const Tensor& weights) {
  uint64_t sum = weights.size();
  for (const float weight : weights.values<float>()) {
    const uint64_t bits = std::bit_cast<uint32_t>(weight);
    sum += bits * bits + bits;
  }
  return sum;
}

struct Reader {
  std::string key;
  bool looks_up;
  /// Of a matrix: a table's entries, or a product's outputs. Otherwise 0.
  int64_t rows;
};

void note_readers(const std::vector<Reader>& readers, Target& target) {
  std::set<int64_t> table_rows, product_rows;
  for (const Reader& reader : readers)
    (reader.looks_up ? table_rows : product_rows).insert(reader.rows);
  for (const Reader& reader : readers) {
    NodeSettings& settings = target.nodes[reader.key];
    settings.shares_weights = true;
    settings.tied =
        reader.rows > 0 && table_rows.contains(reader.rows) && product_rows.contains(reader.rows);
  }
}

}  // namespace

void note_weight_uses(const Graph& graph, Target& target) {
  std::map<uint64_t, std::vector<Reader>> readers;
  visit_graphs(graph, [&](const Graph& part) {
    const Uses uses(part);
    const std::vector<bool> feeds = find_feeders(part, &part != &graph);
    const auto add = [&](const Node& node, const Tensor& weights, int row_axis) {
      if (weights.size() < kLeastShared || !target.settings(part, node).ignored.empty()) return;
      const int64_t rows = weights.shape().size() == 2 ? weights.shape()[row_axis] : 0;
      readers[fingerprint(weights)].push_back({node_key(part, node), node.is("Gather"), rows});
    };
    for (size_t i = 0; i < part.nodes.size(); ++i) {
      const Node& node = part.nodes[i];
      if (const std::optional<Layer> layer = as_layer(part, uses, static_cast<NodeId>(i))) {
        add(node, layer->weights, layer->weight_axis);
      } else if (node.is("Gather") && has_weights_to_store(part, node)) {
        const Tensor& table = *part.constant(node.input(0));
        if (!feeds[index_of(node.output())] && !is_large_embedding(table))
          target.nodes[node_key(part, node)].ignored = "its table feeds no layer";
        add(node, table, 0);
      }
    }
  });
  for (const auto& [print, alike] : readers) {
    if (alike.size() > 1) note_readers(alike, target);
  }
}

}  // namespace octet::quant
