#pragma once

// The graph passes, in the order that a session applies them. Each descends into subgraphs.

#include <span>

#include "ops/op.h"
#include "runtime/graph/graph.h"

namespace octet {

/// Rewrites the operators that have no `OpDef` of their own into ones that do: each QOperator node
/// (QLinearConv, QGemm and so on) becomes DequantizeLinear, the float operator and QuantizeLinear.
/// The new nodes carry the old type as their `origin`. Float16 arithmetic becomes float32, and a
/// constant scale that is zero or not finite is an error. The result is for running only.
void expand_operators(Graph& graph);

/// Folds constants and BatchNormalization, and removes identities and dead nodes. It needs no
/// input shapes, and the result can be saved under the model's opsets. DequantizeLinear of a
/// constant is never folded: that is how quantized weights are written.
void simplify(Graph& graph);

/// Rewrites every quantized dialect into the one form that the int8 provider matches, described
/// in docs/dialects.md. The result is for running only.
void normalize_quantization(Graph& graph);

/// A copy of the graph for inputs of the given types and shapes, with the same value ids. Every
/// value gets its concrete type and shape, or none where that depends on data. Whatever follows
/// from shapes alone is folded, and dead nodes are removed. Subgraphs are left as they are.
Graph specialize(const Graph& graph, std::span<const TensorInfo> inputs);

/// Removes the nodes that no output needs, and releases the constants that nothing reads.
void remove_dead_nodes(Graph& graph);

}  // namespace octet
