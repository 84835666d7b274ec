#pragma once

// An LSTM or GRU with int8 weights may also quantize each step's input and state, which standard
// ONNX cannot say. DynamicQuantizeLSTM asks for that, and so does a model that octet quantized.

#include "runtime/graph/graph.h"

namespace octet {

/// The metadata entry that octet's quantizer writes.
constexpr const char* kQuantizationKey = "octet.quantization";

/// Set to 1 on a node that asks for it, in a graph that is only run.
constexpr const char* kQuantizesStates = "octet.quantizes_states";

/// The graph with every such node marked. The result is for running only.
Graph with_quantized_states(Graph graph);

/// Moves the model's graph out, marked if octet quantized it.
Graph graph_to_run(Model& model);

}  // namespace octet
