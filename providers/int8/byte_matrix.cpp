#include "providers/int8/byte_matrix.h"

#include <algorithm>

#include "providers/int8/panels.h"
#include "providers/panels.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"

namespace octet {
namespace int8 {
namespace {

Tensor pack(const Kernels& kernels, const Filter& filter, int64_t depth, int64_t columns) {
  const PanelLayout layout = byte_layout(kernels, filter.tensor.type(), depth, columns);
  const std::shared_ptr<std::byte> bytes = allocate_weights(layout.size());
  std::vector<uint8_t> scratch;
  for (int64_t column = 0; column < columns; column += layout.width) {
    const Extent extent{depth, std::min(layout.width, columns - column)};
    kernels.pack_bytes({columns_of(filter, column, extent, scratch), filter.flip(), extent,
                        bytes.get() + layout.offset(0, column), nullptr});
  }
  return Tensor::view(filter.tensor.type(), {layout.size()}, bytes.get(), bytes);
}

}  // namespace

bool is_large_matrix(int64_t depth, int64_t columns) {
  // With less depth or fewer columns, a tile in registers beats copying rows and updating sums.
  return depth >= 64 && columns >= 64 && depth * columns >= 64 << 10;
}

PanelLayout byte_layout(const Kernels& kernels, DataType type, int64_t depth, int64_t columns) {
  return {depth, columns, kernels.gemm.panel, kernels.lanes, 4, type == DataType::UInt8 ? 128 : 0};
}

std::shared_ptr<const ByteMatrix> prepare_byte_matrix(const ProductSpec& spec) {
  const Filter& filter = spec.filter;
  const Kernels& kernels = spec.kernels;
  const int64_t depth = spec.shape.depth();
  const int64_t columns = spec.shape.output_channels;
  return spec.context.packed<ByteMatrix>(filter.tensor, "int8 matrix " + filter.recipe(), [&] {
    ByteMatrix matrix;
    matrix.panels = filter.panels ? filter.tensor : pack(kernels, filter, depth, columns);
    matrix.widens = kernels.gemm.depth == 2;
    if (!kernels.classify_blocks) return matrix;
    matrix.kinds.resize(divide_up(columns, kernels.gemm.panel) * divide_up(depth, kBlockDepth));
    matrix.centers.resize(round_up(columns, kernels.gemm.panel));
    kernels.classify_blocks({matrix.panels.data(), divide_up(depth, 4), columns},
                            matrix.kinds.data(), matrix.centers.data());
    matrix.widens = std::ranges::count(matrix.kinds, BlockKind::Any) > 0;
    return matrix;
  });
}

}  // namespace int8

std::optional<StoredPanels> pack_for_int8(const Target& target, const Node& node,
                                          const Tensor& matrix) {
  const int64_t depth = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const bool bytes = matrix.type() == DataType::Int8 || matrix.type() == DataType::UInt8;
  if (!node.is("MatMulInteger") || !bytes || !int8::is_large_matrix(depth, columns))
    return std::nullopt;
  const int8::Kernels& kernels = int8::kernels_for(target.isa());
  return StoredPanels{int8::byte_layout(kernels, matrix.type(), depth, columns),
                      int8::pack(kernels, {matrix, 1, columns, {}}, depth, columns)};
}

}  // namespace octet
