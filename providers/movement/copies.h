#pragma once

// Operators that come to strided copies, in either layout and for any type of element. `node` may
// be one of the graph's with other values of the same shapes, as when a claim looks through
// quantization. The caller fills in the claim's nodes.

#include "ops/params/movement.h"
#include "providers/movement/strided_copy.h"

namespace octet {

/// Concat, Split, Slice, Pad, Transpose, DepthToSpace or SpaceToDepth; declines any other.
Offer offer_copy(ClaimContext& context, const Node& node, const Mover& mover);

/// Whether every input but the first is omitted or known when binding.
bool has_known_parameters(const ClaimContext& context, const Node& node);

/// The channel where a Slice of which that holds starts, if it cuts one range of channels and
/// nothing else.
std::optional<int64_t> first_sliced_channel(const ClaimContext& context, const Node& node);

/// DepthToSpace, SpaceToDepth or Transpose.
Claim claim_rearrangement(ClaimContext& context, const Node& node, const Mover& mover);

/// A Reshape of `input`, then one of those, then a Reshape to `output`, as one copy.
Claim claim_shuffle(ClaimContext& context, ValueId input, const Node& node, ValueId output,
                    const Mover& mover);

}  // namespace octet
