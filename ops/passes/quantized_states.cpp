#include "ops/passes/quantized_states.h"

#include "runtime/graph/subgraphs.h"

namespace octet {

Graph with_quantized_states(Graph graph) {
  edit_graphs(graph, [](Graph& part) {
    for (Node& node : part.nodes) {
      if (is_any(node, {"LSTM", "GRU"})) node.attributes.set(kQuantizesStates, int64_t{1});
    }
  });
  return graph;
}

Graph graph_to_run(Model& model) {
  const bool own = model.metadata.contains(kQuantizationKey);
  return own ? with_quantized_states(std::move(model.graph)) : std::move(model.graph);
}

}  // namespace octet
