#pragma once

// The rules of `normalize_quantization` that change constants.

#include "ops/passes/editor.h"

namespace octet {

/// Folds a Q of a constant, or of a dequantized one, into a constant.
void fold_quantized_constant(Editor& editor, Node& node);

/// Turns a Transpose or reshape of a dequantized constant into a DQ of the rearranged constant.
void fold_through_dequantize(Editor& editor, Node& node);

}  // namespace octet
