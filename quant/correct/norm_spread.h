#pragma once

#include <vector>

#include "runtime/graph/uses.h"

namespace octet::quant {

/// If a layer normalization makes the value, what to divide each of its `channels` by so that they
/// are nearer in size, judging by its scale and shift alone. Empty if there is little to gain.
std::vector<float> norm_spread(const Graph& graph, const Uses& uses, ValueId value,
                               size_t channels);

}  // namespace octet::quant
