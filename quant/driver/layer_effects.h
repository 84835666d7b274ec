#pragma once

// The ranking of ranking.h for a finished file, which any tool may have written.

#include <octet/compare.h>

#include <span>

#include "quant/driver/engine_factory.h"

namespace octet::quant {

/// A quantized layer with its input quantizers, which can stand in for its float self.
struct StandIn {
  const Graph& graph;                      ///< It has one output.
  const std::vector<std::string>& inputs;  ///< The reference's names for the graph's inputs.
  const std::string& output;               ///< And for its output.
  LayerComparison& result;                 ///< With its own error filled in.
};

/// Sets each layer's `effect`. They must be in the reference's order. A quantizer that no layer
/// reads, such as one before a Mul, counts for the last layer before it.
void measure_effects(const Graph& reference, const Graph& quantized,
                     std::span<const StandIn> layers, const std::vector<Tensors>& items,
                     const OutputKinds& kinds, const EngineFactory& engines);

}  // namespace octet::quant
