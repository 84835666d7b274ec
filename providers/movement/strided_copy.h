#pragma once

#include "providers/movement/loops.h"

namespace octet {

/// The routines of the baseline instruction set, for 1, 2, 4 or 8 bytes.
const Mover& portable_mover(size_t element_bytes);

inline void* element_at(const Mover& mover, void* array, int64_t offset) {
  return static_cast<std::byte*>(array) + offset * mover.element_bytes;
}

/// Copies an array of this shape between any two arrangements.
void copy_strided(const Mover& mover, ThreadPool& pool, const Shape& shape, const void* in,
                  const Shape& in_strides, void* out, const Shape& out_strides);

}  // namespace octet
