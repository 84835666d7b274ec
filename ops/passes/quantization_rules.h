#pragma once

// The rules that `normalize_quantization` applies.

#include "ops/passes/editor.h"

namespace octet {

/// Folds a Q of a constant, or of a dequantized one, into a constant.
void fold_quantized_constant(Editor& editor, Node& node);

/// Turns a Transpose or reshape of a dequantized constant into a DQ of the rearranged constant.
void fold_through_dequantize(Editor& editor, Node& node);

/// Turns a Gather of rows of a large dequantized table into a Gather of its bytes, so that the
/// table is never dequantized whole.
void gather_before_dequantize(Editor& editor, Node& node);

/// Moves a Transpose from before an elementwise operator to after it, and merges two in a row.
/// Files converted from channels-last frameworks wrap each Conv in a pair, which this cancels, so
/// that the Conv meets its activation and its Q.
void sink_transpose(Editor& editor, Node& node);

/// Rewrites a per-channel Q and DQ before a depthwise Conv as a per-channel Div and a per-tensor
/// pair. The scales move into those of the weights.
void fold_input_channel_scales(Editor& editor, Node& conv);

/// Rewrites a quantized ConvTranspose of stride s as a Conv with s × s times the output channels
/// and a DepthToSpace, which the int8 provider has kernels for. The sums stay the same.
void rewrite_transposed_conv(Editor& editor, Node& node);
/// Whether that can be done to a ConvTranspose with these attributes and filter, and pays.
bool has_phase_form(const Node& node, const Shape& filter);

// An operator that only moves or selects elements gives the same integers whether it runs before
// or after a Q, so each gets a DQ before it and a Q after it, where the int8 provider finds it.

/// Q -> op on integers becomes Q -> DQ -> op -> Q. Q -> Clip becomes a float Clip -> Q.
void wrap_integer_operator(Editor& editor, Node& node);

/// DQ -> op becomes DQ -> op -> Q -> DQ, where a quantized operator follows.
void propagate_dequantize(Graph& graph);

/// op -> Q becomes Q -> DQ -> op -> Q, so that the first Q can fuse with its producer.
void hoist_quantize(Editor& editor, Node& node);

// Changes of scale that keep every value, made explicit where the int8 provider does them for free.

/// Reads an int8 tensor that is still signed, such as a graph input, through a uint8 copy.
void read_signed_as_unsigned(Editor& editor, Node& node);

/// Likewise writes one from uint8.
void write_signed_from_unsigned(Editor& editor, Node& node);

/// Brings the layers that feed a quantized Concat to its scale, so that they can write into it.
void rescale_before_concat(Editor& editor, Node& node);

}  // namespace octet
