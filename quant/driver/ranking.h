#pragma once

// How much each layer's rounding matters to the model's outputs. The error at a layer's own output
// cannot tell: the rest of the network may ignore a large one, or magnify a small one.

#include <functional>
#include <vector>

#include "quant/driver/cost_model.h"
#include "quant/driver/judge.h"

namespace octet::quant {

/// The layers from `begin` up to `end`, in the model's order.
struct Stretch {
  size_t begin = 0;
  size_t end = 0;
  double loss = 0;  ///< The judge's, with these layers quantized and every other in float.
};

/// The model with only the layers from `begin` up to `end` quantized.
using PartlyQuantized = std::function<Graph(size_t begin, size_t end)>;

/// How many graphs to try, and on how many samples each.
struct Effort {
  size_t trials = 0;
  size_t samples = 0;
};

/// What takes about so many of the cost model's seconds, within bounds that hold for any model.
Effort effort_within(double seconds, const Graph& graph, const LayerCosts& costs);

/// Cuts the layers into stretches, in order, and measures each. With more layers than trials, it
/// keeps cutting up the stretch that loses most, and those that matter little stay whole.
std::vector<Stretch> weigh_layers(size_t layers, const PartlyQuantized& partly_quantized,
                                  const Judge& judge, Effort effort, const EngineFactory& engines);

}  // namespace octet::quant
