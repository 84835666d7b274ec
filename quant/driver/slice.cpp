#include "quant/driver/slice.h"

#include <algorithm>

namespace octet::quant {

Graph slice(const Graph& graph, const std::set<ValueId>& known, std::vector<ValueId> wanted) {
  std::set<ValueId> missing(wanted.begin(), wanted.end());
  Graph part{graph.name, graph.values, {}, {}, std::move(wanted)};
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](ValueId v) { return missing.contains(v) && !known.contains(v); };
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    for (const ValueId output : node->outputs) missing.erase(output);
    for (const ValueId input : node->inputs) {
      if (input != ValueId::None && !graph.constant(input)) missing.insert(input);
    }
    part.nodes.push_back(*node);
  }
  std::reverse(part.nodes.begin(), part.nodes.end());
  std::erase_if(missing, [&](ValueId v) { return graph.constant(v) != nullptr; });
  part.inputs.assign(missing.begin(), missing.end());
  return part;
}

}  // namespace octet::quant
