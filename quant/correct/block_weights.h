#pragma once

// Rounding a matrix to 4 or 8 bits, with a scale for each block of a row.

#include "quant/calibrate/moments.h"
#include "quant/common/weight_matrix.h"

namespace octet::quant {

/// As MatMulNBits takes them. A row's last block is padded.
struct BlockWeights {
  int bits = 4;
  int64_t block = 32;
  Tensor codes = {};        ///< uint8 [rows, blocks, bytes], low bits first.
  Tensor scales = {};       ///< [rows, blocks].
  Tensor zero_points = {};  ///< Packed like the codes. Undefined for 8 bits, where all are 128.
  /// The power that the rounding adds to a product's result, as a share of the result's own.
  double noise = 0;
  /// An estimate of the same for rounding each block of the input to 8 bits.
  double input_noise = 0;
};

/// With `moments`, which may be null, scales suit the inputs that they describe, and errors are fed
/// back. Throws if a weight is not finite.
BlockWeights round_in_blocks(const WeightMatrix& matrix, int bits, int64_t block,
                             const InputMoments* moments, ThreadPool& pool);

}  // namespace octet::quant
