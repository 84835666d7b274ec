#pragma once

#include "ops/passes/editor.h"

namespace octet {

/// Moves a Transpose from before an elementwise operator to after it, and merges two in a row.
/// Files converted from channels-last frameworks wrap each Conv in a pair, which this cancels, so
/// that the Conv meets its activation and its Q.
void sink_transpose(Editor& editor, Node& node);

}  // namespace octet
