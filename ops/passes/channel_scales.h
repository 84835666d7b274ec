#pragma once

#include "ops/passes/editor.h"

namespace octet {

/// Rewrites a per-channel Q and DQ before a depthwise Conv as a per-channel Div and a per-tensor
/// pair. The scales move into those of the weights.
void fold_input_channel_scales(Editor& editor, Node& conv);

}  // namespace octet
