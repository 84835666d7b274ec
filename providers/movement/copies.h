#pragma once

// Operators that come to strided copies, in either layout and for any type of element. `node` may
// be one of the graph's with other values of the same shapes, as when a claim looks through
// quantization. The caller fills in the claim's nodes.

#include "ops/params/movement.h"
#include "providers/movement/strided_copy.h"

namespace octet {

/// Concat, Split, Slice, Pad, Transpose, DepthToSpace or SpaceToDepth; declines any other.
Offer offer_copy(ClaimContext& context, const Node& node, const Mover& mover);

/// Whether every input but the first is constant or omitted.
bool has_constant_parameters(ClaimContext& context, const Node& node);

/// The ranges of a Slice of which that holds.
SliceRanges constant_slice(ClaimContext& context, const Node& node);

/// The channel where a Slice starts, if it cuts one range of channels and nothing else.
std::optional<int64_t> first_sliced_channel(const Shape& input, const SliceRanges& ranges);

/// DepthToSpace, SpaceToDepth or Transpose.
Claim claim_rearrangement(ClaimContext& context, const Node& node, const Mover& mover);

/// A Reshape of `input`, then `transpose`, then a Reshape to `output`, as one copy.
Claim claim_shuffle(ClaimContext& context, ValueId input, const Node& transpose, ValueId output,
                    const Mover& mover);

}  // namespace octet
