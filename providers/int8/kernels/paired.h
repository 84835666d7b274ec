#pragma once

// Products of int16 with fewer multiplications, by Winograd's inner-product identity:
//
//   a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1
//
// Summed over the depth, the last two terms belong to a row and to a column, and cost next to
// nothing. So two additions replace a multiplication, which pays on a CPU whose adders would be
// idle. An input plus a weight must fit int16; the sums wrap.

#include "providers/simd/rows.h"

namespace octet::int8 {

/// The weights are as `GemmArgs` has them for a depth of 2. The depth is a multiple of 4.
struct PairedArgs {
  Rows<const int16_t> input;
  Extent extent;  ///< Of the input.
  const int32_t* row_terms;
  const int16_t* weights;
  int columns;  ///< Up to 64.
  const int32_t* column_terms;
  Rows<int32_t> sums;  ///< Whole vectors are written.
  /// As in `Prefetch`.
  const void* prefetch;
  int64_t prefetch_step;
};

/// `row_terms` writes whole groups of this many.
constexpr int kRowTermGroup = 8;

struct PairedKernels {
  void (*row_terms)(Rows<const int16_t> input, Extent, int32_t* terms);
  /// The extent is the depth and the columns. Whole vectors are written.
  void (*column_terms)(const int16_t* weights, Extent, int32_t* terms);
  void (*multiply)(const PairedArgs&);
};

extern const PairedKernels kAvx512VnniPaired;

}  // namespace octet::int8
