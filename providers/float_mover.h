#pragma once

#include "providers/provider.h"

namespace octet {

struct Mover;

/// The fp32 provider's routines for the target's instruction set. They keep every bit.
const Mover& float_mover(const Target& target);

}  // namespace octet
