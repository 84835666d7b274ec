#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// Makes a float16 graph compute in float32, which is what CPUs have kernels for, with a Cast at
/// each float16 input and output. A Cast to float16 that only other Casts read keeps its rounding.
void widen_float16(Graph& graph);

}  // namespace octet
