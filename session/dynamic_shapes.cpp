#include "session/dynamic_shapes.h"

#include <algorithm>

#include "ops/op.h"
#include "ops/params/panels.h"
#include "runtime/graph/renumber.h"
#include "runtime/graph/subgraphs.h"
#include "runtime/graph/uses.h"

namespace octet {

std::vector<ShapeSource> classify_shape_sources(const Graph& graph, const ShapeTable& shapes) {
  std::vector<ShapeSource> sources;
  std::vector<bool> late(graph.values.size());
  const auto is_late = [&](ValueId value) {
    return value != ValueId::None && late[index_of(value)];
  };
  const auto lacks_shape = [&](ValueId value) {
    return value != ValueId::None && !shapes.has_shape(value);
  };
  for (const Node& node : graph.nodes) {
    ShapeSource source = ShapeSource::Static;
    if (std::any_of(node.inputs.begin(), node.inputs.end(), is_late)) {
      source = ShapeSource::Downstream;
    } else if (has_bodies(node) ||
               std::any_of(node.outputs.begin(), node.outputs.end(), lacks_shape)) {
      source = ShapeSource::Dynamic;
    }
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None) late[index_of(output)] = source != ShapeSource::Static;
    }
    sources.push_back(source);
  }
  return sources;
}

std::optional<Tail> extract_heavy_tail(const Graph& graph,
                                       const std::vector<ShapeSource>& sources) {
  const auto downstream = [&](NodeId node) {
    return node != NodeId::None && sources[index_of(node)] == ShapeSource::Downstream;
  };
  bool heavy = false;
  for (size_t i = 0; i < sources.size(); ++i) {
    heavy |= sources[i] == ShapeSource::Downstream && has_trait(graph.nodes[i], Trait::Heavy);
  }
  if (!heavy) return std::nullopt;

  const Uses uses(graph);
  Graph tail{graph.name, {}, {}, {}, {}};
  std::vector<bool> imported(graph.values.size());
  const auto import = [&](const auto& self, ValueId value) -> void {
    const NodeId producer = uses.producer(value);
    if (value == ValueId::None || graph.constant(value) || downstream(producer) ||
        imported[index_of(value)]) {
      return;
    }
    imported[index_of(value)] = true;
    // Dequantization is repeated inside, so that the int8 provider sees what is quantized. So is
    // unpacking.
    if (producer != NodeId::None && restores_weights(graph[producer])) {
      for (const ValueId input : graph[producer].inputs) self(self, input);
      tail.nodes.push_back(graph[producer]);
    } else {
      tail.inputs.push_back(value);
    }
  };
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] != ShapeSource::Downstream) continue;
    for (const ValueId input : graph.nodes[i].inputs) import(import, input);
    tail.nodes.push_back(graph.nodes[i]);
  }
  for (const ValueId output : graph.outputs) {
    if (downstream(uses.producer(output))) tail.outputs.push_back(output);
  }
  Tail result{{}, {}, tail.inputs, tail.outputs};
  result.values = take_values(tail, graph.values);
  result.graph = std::move(tail);
  return result;
}

}  // namespace octet
