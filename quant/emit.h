#pragma once

#include "quant/parameters.h"
#include "quant/placement.h"

namespace octet::quant {

/// The graph with its quantizers written as QuantizeLinear and DequantizeLinear, ready to run or
/// save. Values keep their ids, and all but quantized outputs their names and float meaning; the
/// forms of "x" are named "x_quantized" and "x_dequantized". Takes time in proportion to the nodes
/// and channels: weights are shared with `parameters`, not copied.
Graph emit_qdq(const Graph& graph, const Placement& placement, const Parameters& parameters);

/// Rewrites the groups of `emit_qdq` as QLinearConv and its kin, where they have such a form.
void convert_to_qoperator(Graph& graph);

}  // namespace octet::quant
