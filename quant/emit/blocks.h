#pragma once

#include "quant/correct/block_weights.h"
#include "quant/place/block_matrices.h"

namespace octet::quant {

/// The graph with MatMulNBits and GatherBlockQuantized in place of the readers of the matrices.
/// `weights` has the rounded form of each.
Graph write_blocks(const Graph& graph, const BlockMatrices& matrices,
                   std::span<const BlockWeights> weights);

}  // namespace octet::quant
