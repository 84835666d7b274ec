#pragma once

// The large constant matrix of a Gemm or MatMul. It stays in bytes on every instruction set, since
// a few rows take as long as reading it does.

#include "ops/params/panels.h"
#include "providers/int8/product.h"

namespace octet::int8 {

struct ByteMatrix {
  Tensor panels;  ///< As `byte_layout` says.
  /// From `Kernels::classify_blocks`, if there is one.
  std::vector<BlockKind> kinds;
  std::vector<int32_t> centers;
  bool widens = false;  ///< Whether some block is multiplied as words.
};

/// Whether a matrix is worth keeping as a `ByteMatrix`.
bool is_large_matrix(int64_t depth, int64_t columns);

/// How the kernels want a matrix of `type`, whose shape is that of a product's weights.
PanelLayout byte_layout(const Kernels& kernels, DataType type, int64_t depth, int64_t columns);

/// Packs the filter, unless that was done at load.
std::shared_ptr<const ByteMatrix> prepare_byte_matrix(const ProductSpec& spec);

}  // namespace octet::int8
