#pragma once

// softmax(scale * Q K + mask) V as one step. The scores of a few queries at a time stay in the
// cache, and the Transposes that split and join the heads become strides.

#include "providers/fp32/product.h"

namespace octet::fp32 {

/// A matrix for each head.
struct HeadMatrices {
  Shape head_strides = {};
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

/// The rows of attention weights that become zeros instead of NaN.
enum class ZeroedRows { None, WhollyMasked, AnyNan };

/// The operands are Q, K, V and the mask, which may be `None`. K has a column for each key. Only K
/// and V may have a column stride other than 1, and then their row stride is 1.
struct Attention {
  Shape heads;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  float scale = 1;
  bool causal = false;
  bool boolean_mask = false;
  ZeroedRows zeroed = ZeroedRows::None;
  HeadMatrices q = {}, k = {}, v = {}, mask = {}, out = {};
};

std::unique_ptr<Kernel> bind_attention(const Routines& routines, const Attention& attention);

}  // namespace octet::fp32
