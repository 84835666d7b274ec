#pragma once

#include "providers/provider.h"

namespace octet {

/// Replaces each large matrix that only matrix products read, all in the same way, by a provider's
/// panels and an UnpackPanels, and block-quantized weights by theirs and an UnpackBlocks. It
/// descends into subgraphs. The result is for running only.
void pack_at_load(Graph& graph, const Target& target);

}  // namespace octet
