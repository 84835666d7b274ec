#pragma once

#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

struct OperatorName {
  std::string_view domain;
  std::string_view name;
};

/// The operators that `expand_operators` rewrites.
std::vector<OperatorName> expanded_operators();

/// Makes a float16 graph compute in float32, which is what CPUs have kernels for, with a Cast at
/// each float16 input and output. A Cast to float16 that only other Casts read keeps its rounding.
void widen_float16(Graph& graph);

}  // namespace octet
