#pragma once

// The rules of `normalize_quantization` for operators that only move or select elements. Such an
// operator gives the same integers whether it runs before or after a Q, so each gets a DQ before
// it and a Q after it, where the int8 provider finds it.

#include "ops/passes/editor.h"

namespace octet {

/// Q -> op on integers becomes Q -> DQ -> op -> Q. Q -> Clip becomes a float Clip -> Q.
void wrap_integer_operator(Editor& editor, Node& node);

/// DQ -> op becomes DQ -> op -> Q -> DQ, where a quantized operator follows.
void propagate_dequantize(Graph& graph);

/// op -> Q becomes Q -> DQ -> op -> Q, so that the first Q can fuse with its producer.
void hoist_quantize(Editor& editor, Node& node);

}  // namespace octet
