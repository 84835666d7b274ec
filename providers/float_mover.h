#pragma once

#include "providers/provider.h"
#include "providers/simd/rows.h"

namespace octet {

/// The fp32 provider's routines for the target's instruction set. They keep every bit.
const Mover& float_mover(const Target& target);

}  // namespace octet
