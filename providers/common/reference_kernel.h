#pragma once

#include "providers/provider.h"

namespace octet {

/// The operands and kernel that run a node's reference kernel. It may be one of the graph's nodes
/// with other values of the same shapes. The outputs are written as `output_type`, unless that is
/// `Undefined`.
Claim claim_reference_kernel(const ClaimContext& context, const Node& node,
                             DataType output_type = DataType::Undefined);

}  // namespace octet
