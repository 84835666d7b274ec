#pragma once

// Writing a placement into a graph as QuantizeLinear and DequantizeLinear.

#include <span>

#include "quant/correct/tuning.h"

namespace octet::quant {

/// The quantized graph, bodies included. Every value keeps its id.
Graph write_qdq(const Graph& graph, const StatisticsTable& statistics, const Target& target,
                const Tuning& tuning);

/// Adds `shift` to the bias that `node` takes as input `input`, be it float or quantized.
void shift_bias(Graph& graph, NodeId node, size_t input, std::span<const float> shift);

}  // namespace octet::quant
