#pragma once

// What a layer costs to run, from its shapes alone. Choices that rest on this are the same on every
// machine and in every run, which those that rest on timings are not.

#include <map>
#include <string>

#include "quant/driver/engine_factory.h"

namespace octet::quant {

/// Nominal microseconds on one core: rough, and meant to be compared with one another.
struct LayerCost {
  double in_int8 = 0;
  double in_float = 0;  ///< Always the greater.

  double saving() const { return in_float - in_int8; }
};

/// By `node_key`.
using LayerCosts = std::map<std::string, LayerCost>;

/// Of every layer, lookup and recurrent node of a float graph, bodies included, on an input like
/// `example`.
LayerCosts layer_costs(const Graph& graph, const Tensors& example, const EngineFactory& engines);

LayerCost total_cost(const LayerCosts& costs);

}  // namespace octet::quant
