#include "providers/movement/strided_copy.h"

namespace octet {
namespace {

/// For a block whose elements are adjacent along neither of its axes.
template <typename T>
void copy_each(const void* in, void* out, Extent extent, const Offsets& down,
               const Offsets& across) {
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t c = 0; c < extent.columns; ++c) {
      static_cast<T*>(out)[r * down[0] + c * across[0]] =
          static_cast<const T*>(in)[r * down[1] + c * across[1]];
    }
  }
}

}  // namespace

void copy_strided(const Mover& mover, ThreadPool& pool, const Shape& shape, const void* in,
                  const Shape& in_strides, void* out, const Shape& out_strides) {
  const Shape strides[] = {out_strides, in_strides};
  Loops loops(shape, strides, mover.element_bytes);
  const Offsets across = loops.columns().steps;
  if (across[1] != 1) loops.take_rows_along(1);
  const Offsets down = loops.rows().steps;
  const auto each = mover.element_bytes == 1   ? copy_each<uint8_t>
                    : mover.element_bytes == 2 ? copy_each<uint16_t>
                    : mover.element_bytes == 4 ? copy_each<uint32_t>
                                               : copy_each<uint64_t>;
  loops.for_each_block(pool, [&](const Offsets& at, Extent extent) {
    const Rows<void> to{element_at(mover, out, at[0]), down[0]};
    const void* source = element_at(mover, const_cast<void*>(in), at[1]);
    if (across[0] == 1 && across[1] == 1) return mover.copy({source, down[1]}, extent, to);
    if (across[0] == 1 && down[1] == 1) {
      return mover.transpose({source, across[1]}, {extent.columns, extent.rows}, to);
    }
    each(source, to.data, extent, down, across);
  });
}

}  // namespace octet
