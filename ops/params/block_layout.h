#pragma once

// UnpackBlocks, an operator of octet's own, which makes a float matrix out of `BlockPanels`. Every
// spelling of block-quantized weights becomes this node before a MatMul, Gemm or Gather. Kernels
// look through it, as they do through UnpackPanels.

#include "ops/params/block_panels.h"
#include "ops/params/panels.h"

namespace octet {

struct BlockLayout {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t bits = 4;
  int64_t block = kBlockUnit;
  Coding coding = Coding::Centered;
  bool transposed = false;    ///< The operator's result has a row for each column.
  bool rounds_input = false;  ///< A product may round its other operand to int8, block by block.

  /// Throws if an attribute is out of range.
  static BlockLayout of(const Node& node);
  /// The node that makes `matrix` from `panels`, a tensor of `bytes()` bytes.
  Node node(ValueId panels, ValueId matrix) const;

  int64_t bytes() const;
  BlockPanels view(const void* panels) const;
};

/// Whether a MatMul or Gemm neither scales its weights nor transposes its input, as the kernel for
/// blocks requires.
inline bool reads_blocks_as_given(const Node& product) {
  return product.attributes.real("alpha", 1) == 1 && product.attributes.integer("transA", 0) == 0;
}

/// Writes the weights of one column, `step` floats apart.
void unpack_column(const BlockPanels& matrix, int64_t column, float* out, int64_t step);

}  // namespace octet
