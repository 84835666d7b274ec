#pragma once

#include "ops/passes/editor.h"

namespace octet::quant {

/// Spells a Resize or Upsample of an opset below 13 as that one does, with the same pixels. Throws
/// if it has no such spelling. Any other node is left alone.
void upgrade_resize(Editor& editor, Node& node);

}  // namespace octet::quant
