#pragma once

// The part of a graph whose shapes are known only at run time.

#include <optional>
#include <vector>

#include "ops/passes/shape_table.h"

namespace octet {

enum class ShapeSource {
  Static,      ///< Every shape is known when the plan is made.
  Dynamic,     ///< The inputs' shapes are known, and the outputs' are not.
  Downstream,  ///< Some input comes from a node that is not static.
};

/// One entry for each node.
std::vector<ShapeSource> classify_shape_sources(const Graph& graph, const ShapeTable& shapes);

struct Tail {
  Graph graph;
  /// Its values, inputs and outputs, as the enclosing graph numbers them.
  std::vector<ValueId> values;

  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// The `Downstream` nodes, if they do enough arithmetic to repay planning them for each new shape.
std::optional<Tail> extract_heavy_tail(const Graph& graph, const std::vector<ShapeSource>& sources);

}  // namespace octet
