#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// For the Reduce operators and global pools: bit `i` is set if axis `i` is reduced. `axes` is the
/// node's input 1, or null if it has none. Throws if an axis is out of range.
uint32_t reduced_axes(const Node& node, size_t rank, const Tensor* axes);

}  // namespace octet
