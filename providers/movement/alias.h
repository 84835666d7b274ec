#pragma once

#include <optional>

#include "providers/provider.h"

namespace octet {

/// A claim without a kernel, if `node` only relabels memory: a Reshape or the like, or a Transpose
/// that comes to a change of layout. `input` and `output` stand for the node's own, and have their
/// shapes; they differ from them when the claim looks through quantization.
std::optional<Claim> claim_alias(const ClaimContext& context, NodeId node, ValueId input,
                                 ValueId output);

}  // namespace octet
