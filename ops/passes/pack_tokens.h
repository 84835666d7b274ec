#pragma once

#include "ops/passes/token_flow.h"

namespace octet {

/// The graph with its tokens packed, by the operators of ops/params/packed_tokens.h. A node that
/// treats each token by itself runs on packed operands, as does a float attention. Around anything
/// else, such as an attention with quantized products, the tokens are unpacked and packed again.
///
/// The old nodes stay, and only their shapes are read. So the masks and sizes that were computed
/// from those shapes need no change, and one node can check that the shapes are as `flow` took
/// them to be. Throws if an output cannot be made.
Graph pack_tokens(const Graph& graph, const ShapeTable& shapes, ValueId mask,
                  const TokenFlow& flow);

}  // namespace octet
