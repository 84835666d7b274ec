#pragma once

// Block-quantized weights as kernels read them, in one layout for every instruction set. This
// header is compiled under every set's flags, so it holds plain data and no code.
//
// The columns are cut into panels of 16, and padded with zeros to whole strips of four panels. A
// panel is made of cache lines, each with 32 bits for each column. For each block it has a line of
// scales and then lines of codes, low bits first. Its zero points come last: floats, or packed as
// the codes are.

#include <cstdint>

namespace octet {

constexpr int64_t kPanelColumns = 16;
constexpr int64_t kStripPanels = 4;
constexpr int64_t kStripColumns = kStripPanels * kPanelColumns;
constexpr int64_t kLineBytes = 4 * kPanelColumns;
/// A block's length is a multiple of this, so it has whole lines at any number of bits.
constexpr int64_t kBlockUnit = 16;

/// What a code stands for, before it is scaled.
enum class Coding {
  Centered,     ///< Itself less 2^(bits - 1).
  PackedZeros,  ///< Itself less its block's zero point, which is a code.
  FloatZeros,   ///< Likewise with a float.
  Fp4,          ///< One of `BlockPanels::levels`.
  Nf4,
};

struct BlockPanels {
  const uint8_t* data;
  int64_t depth;
  int64_t bits;
  int64_t block;
  int64_t blocks;
  int64_t block_bytes;
  int64_t panel_bytes;
  Coding coding;
  const float* levels;  ///< Null unless the coding has them.
};

}  // namespace octet
