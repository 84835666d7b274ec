#pragma once

// softmax(scale * Q K + masks) V as one step. Scores exist only for a tile of queries and keys, and
// the nodes that split, repeat and join the heads become strides.

#include "providers/fp32/kernels/attention_jobs.h"
#include "providers/fp32/offers.h"
#include "providers/movement/strided_view.h"

namespace octet::fp32 {

struct AttentionMask {
  HeadMatrices matrices = {};
  MaskRule rule = {};
};

/// The operands are Q, K, V, the masks, and then any lengths. K has a column for each key. Only K
/// and V may have a column stride other than 1.
struct Attention {
  int64_t heads = 1;  ///< Over the whole batch.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  float scale = 1;
  float cap = 0;  ///< As in `AttentionJob`.
  /// Query i sees the keys up to `first_position` + i.
  bool causal = false;
  int64_t first_position = 0;
  /// Unless 0, an int64 operand gives each run of so many heads its number of keys, and causal
  /// queries are the last of those.
  int64_t heads_per_length = 0;
  ZeroedRows zeroed = ZeroedRows::None;
  HeadMatrices q = {}, k = {}, v = {}, out = {};
  std::array<AttentionMask, kMostMasks> masks = {};  ///< Applied in order.
  int mask_count = 0;
};

std::unique_ptr<Kernel> bind_attention(const Routines& routines, const Attention& attention);

}  // namespace octet::fp32
