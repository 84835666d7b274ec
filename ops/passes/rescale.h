#pragma once

// Changes of scale that keep every value, made explicit where the int8 provider does them for free.

#include "ops/passes/editor.h"

namespace octet {

/// Reads an int8 tensor that is still signed, such as a graph input, through a uint8 copy.
void read_signed_as_unsigned(Editor& editor, Node& node);

/// Likewise writes one from uint8.
void write_signed_from_unsigned(Editor& editor, Node& node);

/// Brings the layers that feed a quantized Concat to its scale, so that they can write into it.
void rescale_before_concat(Editor& editor, Node& node);

}  // namespace octet
