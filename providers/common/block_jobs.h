#pragma once

// The inner loops over block-quantized weights. This header is compiled under every instruction
// set's flags, so it holds plain data and no code.

#include <octet/isa.h>

#include "ops/params/block_panels.h"
#include "providers/simd/rows.h"

namespace octet {

/// out = start + rows x weights, for some columns from the start of a strip on. The matrices'
/// pointers are at the first of those.
template <typename Element>
struct BlockProduct {
  BlockPanels weights;
  Rows<const Element> in;
  Extent extent;
  Rows<const float> start;
  Rows<float> out;
};

/// In fp32. Each sum takes its terms in order, as it would with the matrix unpacked.
struct FloatBlockKernels {
  /// For one row.
  void (*multiply_row)(const BlockProduct<float>&);
  /// Writes the weights from `first` up to `end` of the depth, for `width` columns from `column`
  /// on. The first is a multiple of `kBlockUnit`, and the last two of the vector's length.
  void (*widen)(const BlockPanels&, int64_t first, int64_t end, int64_t column, int64_t width,
                float* out);
};

/// Each block of a rounded row starts with its scale and its sum, as floats.
constexpr int64_t kRoundedHeaderBytes = 8;
/// No sum of a block up to this long can overflow.
constexpr int64_t kLongestRoundedBlock = 1 << 16;

/// With the input rounded to int8, for weights whose zero points are codes. They are the int8
/// provider's, lent to a step whose operands and epilogue are float.
struct IntegerBlockKernels {
  /// Writes at most two bytes for each element of whole blocks, and the blocks' headers.
  void (*round_row)(const BlockPanels&, const float* in, uint8_t* out);
  /// `scratch` holds a strip's weights at two bytes each, and two floats for each column's block.
  void (*multiply)(const BlockProduct<uint8_t>&, void* scratch);
};

const IntegerBlockKernels& integer_block_kernels(Isa isa);

extern const FloatBlockKernels kPortableFloatBlocks;
#ifdef __x86_64__
extern const FloatBlockKernels kFusedPortableFloatBlocks;
extern const FloatBlockKernels kAvx2FloatBlocks;
extern const FloatBlockKernels kAvx512FloatBlocks;
#endif

}  // namespace octet
