#pragma once

#include "runtime/graph/graph.h"

namespace octet::quant {

/// Replaces each operator between DequantizeLinear and QuantizeLinear with its integer form, where
/// ONNX or ONNX Runtime defines one. The model must have been through `upgrade_opset`.
void lower_to_qoperator(Model& model);

}  // namespace octet::quant
