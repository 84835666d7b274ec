#pragma once

#include "ops/passes/shape_table.h"

namespace octet {

/// Whether a batch is better run an item at a time, and gives the same results that way. That is
/// so for convolutional networks with large activations and few weights: a whole batch would push
/// the activations out of the cache, and gain little by reusing the weights.
bool runs_best_by_item(const Graph& graph, const ShapeTable& shapes);

}  // namespace octet
