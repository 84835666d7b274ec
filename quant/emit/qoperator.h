#pragma once

#include "runtime/graph/graph.h"

namespace octet::quant {

/// Replaces each operator between DequantizeLinear and QuantizeLinear with its integer form, where
/// ONNX or ONNX Runtime defines one.
void lower_to_qoperator(Graph& graph);

}  // namespace octet::quant
