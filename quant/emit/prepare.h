#pragma once

// What is done to a model before quantizers go in, and after.

#include "ops/passes/editor.h"
#include "quant/calibrate/statistics.h"
#include "runtime/graph/graph.h"

namespace octet::quant {

/// Simplifies the graph as a session does, so that their values agree by name. Then gives each
/// Conv and Gemm a plain bias that corrections can move.
void prepare(Graph& graph);

/// Rewrites older operators as opset 13 spells them, and makes the model's header agree with its
/// nodes. `statistics` gives the ranks of values, where they are known, for shorter rewrites.
void upgrade_opset(Model& model, const StatisticsTable& statistics);

/// Replaces a normalization or a RotaryEmbedding that `opset` does not have yet, and moves the
/// axes of the reductions that dynamic quantization adds to where `opset` has them.
void spell_newer_operator(Editor& editor, Node& node, int opset);

}  // namespace octet::quant
