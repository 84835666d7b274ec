#pragma once

#include <optional>

#include "providers/fp32/offers.h"

namespace octet::fp32 {

/// Bit i is set if a Reduce or global pooling node folds axis i. Nothing if its axes are not known.
std::optional<uint32_t> folded_axes(ClaimContext& context, const Node& node);

}  // namespace octet::fp32
