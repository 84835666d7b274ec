#pragma once

// A scale and shift for each channel between bytes and bytes: a BatchNormalization that follows no
// convolution, as in DenseNet and ResNet-v2.

#include "providers/int8/tables.h"

namespace octet::int8 {

struct AffineStage {
  std::vector<float> multipliers;
  std::vector<float> offsets;
  Rounding rounding;

  /// For the channels from `first`, whose bytes go through `table` beforehand.
  AffineParameters from(int64_t first, const Table& table) const {
    return {pointer_to(table), multipliers.data() + first, offsets.data() + first, rounding};
  }
};

/// Takes a DQ of the cursor's bytes, scaling and shifting along axis 1, and a Q; or nothing.
std::optional<AffineStage> match_affine_stage(const ClaimContext& context, Cursor& cursor);

}  // namespace octet::int8
