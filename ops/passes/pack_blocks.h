#pragma once

#include <array>
#include <map>
#include <optional>

#include "ops/params/block_layout.h"
#include "ops/params/quantized_matrix.h"
#include "ops/passes/editor.h"

namespace octet {

/// Brings constant block-quantized weights to one form: an UnpackBlocks before a MatMul, Gemm or
/// Gather. One packer serves a graph and its subgraphs, so that weights with several readers, such
/// as a tied embedding, are held once. The result is for running only.
class BlockPacker {
 public:
  /// A rule for `rewrite`. Gives the bytes of the stored weights that it has packed, if any.
  size_t pack(Editor& editor, Node& node);

 private:
  struct Packed {
    BlockLayout layout;
    Tensor panels;
    /// If defined, the place along the stored depth that each place of the panels comes from.
    Tensor order;
  };

  /// Null if the blocks are too irregular for panels.
  const Packed* packed(const QuantizedMatrix& matrix);
  static ValueId add_matrix(Editor& editor, ValueId after, const Packed& packed, bool transposed,
                            bool rounds_input = false);

  void pack_product(Editor& editor, const Node& node);
  void pack_gather(Editor& editor, const Node& node);
  void pack_dequantized(Editor& editor, Node& node);

  /// The sources' addresses, and how they are read. Every source is older than the packer, so no
  /// two have had the same address.
  using Key = std::pair<std::array<uintptr_t, 5>, std::array<int64_t, 10>>;
  std::map<Key, std::optional<Packed>> packed_;
  size_t stored_bytes_ = 0;
};

}  // namespace octet
