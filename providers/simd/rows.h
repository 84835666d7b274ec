#pragma once

// A matrix in memory, as kernels take it. This header is compiled under every instruction set's
// flags, so it holds plain data and no code.

#include <cstdint>

namespace octet {

template <typename T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;  ///< In elements.
};

/// The size of a block of `Rows`.
struct Extent {
  int64_t rows = 0;
  int64_t columns = 0;
};

/// Routines that move elements of one size. The extent is the input's.
struct Mover {
  int64_t element_bytes;
  void (*copy)(Rows<const void> in, Extent, Rows<void> out);
  void (*transpose)(Rows<const void> in, Extent, Rows<void> out);
};

}  // namespace octet
