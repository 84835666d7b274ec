#pragma once

// Products with block-quantized weights, which stay packed.

#include "ops/params/block_layout.h"
#include "providers/fp32/epilogue.h"

namespace octet::fp32 {

struct StoredBlocks {
  BlockLayout layout;
  Tensor panels;

  /// Whether a product rounds its input and takes integer dot products.
  bool multiplies_integers() const;
};

/// The weights of a MatMul or Gemm, if they are blocks that its kernel can read.
std::optional<StoredBlocks> product_blocks(const ClaimContext& context, const Node& node);

/// Input 0 is `rows` rows. Input 1 takes the place of the bias if its rows are `c_stride` apart.
/// The weights and the epilogue must outlive the kernel.
std::unique_ptr<Kernel> make_block_product(const Target& target, const StoredBlocks& weights,
                                           int64_t rows, const Epilogue& epilogue,
                                           std::optional<int64_t> c_stride);

/// A Gather of rows from such weights.
Offer offer_block_gather(ClaimContext& context, NodeId id);

}  // namespace octet::fp32
