#pragma once

#include "quant/place/placement.h"

namespace octet::quant {

/// Notes in the target what follows from how the whole model, bodies included, uses its weights:
/// a table that feeds no layer stays in float, and equal weights are to be rounded alike.
void note_weight_uses(const Graph& graph, Target& target);

}  // namespace octet::quant
