#pragma once

#include "ops/passes/editor.h"

namespace octet {

/// Rewrites a node that makes or reads a sequence with plain tensors, where the graph shows what
/// the items are. Their shapes are then known before a run, and they are not copied in and out.
void unroll_sequence(Editor& editor, Node& node);

}  // namespace octet
