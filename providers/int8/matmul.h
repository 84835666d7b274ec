#pragma once

#include "providers/int8/layer.h"

namespace octet::int8 {

/// A MatMul or MatMulInteger whose second input is variable or has a batch, and so is packed
/// during each run.
Offer offer_variable_matmul(ClaimContext& context, NodeId id, const LayerInput& a);

}  // namespace octet::int8
