#pragma once

#include "ops/passes/editor.h"

namespace octet {

/// Rewrites a quantized ConvTranspose of stride s as a Conv with s × s times the output channels
/// and a DepthToSpace, which the int8 provider has kernels for. The sums stay the same.
void rewrite_transposed_conv(Editor& editor, Node& node);

}  // namespace octet
