#pragma once

#include "runtime/graph.h"

namespace octet::quant {

/// Makes a float model ready for placement, keeping what it computes and that it can be saved:
/// float16 widened, `simplify` applied, the opset raised to at least `opset`, Gemm's alpha and beta
/// folded, and every value's name unique across subgraphs. Throws if it is already quantized.
void prepare(Model& model, int opset = 13);

}  // namespace octet::quant
