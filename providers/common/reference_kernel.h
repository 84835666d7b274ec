#pragma once

#include "providers/provider.h"

namespace octet {

/// The operands and kernel that run `node`'s reference kernel on other values of the same shapes
/// as its own. The outputs are written as `output_type`, unless that is `Undefined`.
Claim claim_reference_kernel(const ClaimContext& context, Node node, std::vector<ValueId> inputs,
                             std::vector<ValueId> outputs,
                             DataType output_type = DataType::Undefined);

}  // namespace octet
