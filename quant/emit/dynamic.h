#pragma once

#include <map>
#include <string>

#include "quant/place/placement.h"

namespace octet::quant {

struct DynamicGraph {
  Graph graph;
  size_t quantized_layers = 0;
  std::map<std::string, std::string> float_layers = {};  ///< As in `Placement`.
};

/// Quantizes weights now, and leaves the ranges of activations to be found in each run.
DynamicGraph write_dynamic(const Graph& graph, const Target& target);

}  // namespace octet::quant
