#pragma once

// Rules that merge a node into the convolution or Gemm beside it.

#include "ops/passes/editor.h"

namespace octet {

/// Folds a per-channel Mul, Div, Add, Sub or BatchNormalization into the float32 Conv,
/// ConvTranspose or Gemm before it.
void fold_channel_affine(Editor& editor, Node& node);

/// Whether the node is a Pad that fills with zeros.
bool is_zero_pad(const Editor& editor, const Node& node);

/// Folds a Pad with zeros on the spatial axes into the Conv that reads it.
void fold_pad(Editor& editor, Node& conv);

}  // namespace octet
