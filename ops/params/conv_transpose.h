#pragma once

#include "ops/params/window.h"

namespace octet {

/// For ConvTranspose, whose weights are [input channels, output channels / groups, kernel...].
/// Along each axis, input `i` and tap `k` add to output `i * stride + k * dilation - pads_begin`,
/// if there is one. `output_padding`, `output_shape` and `auto_pad` are already resolved into the
/// window's output and pads, which may be negative. Throws if the attributes and shapes disagree.
ConvGeometry conv_transpose_geometry(const Node& node, const Shape& input, const Shape& weights);

/// `ConvGeometry::multiply_adds` for a transposed convolution: it goes by input positions.
int64_t transposed_multiply_adds(const ConvGeometry& geometry);

}  // namespace octet
