#pragma once

// Two products with a Softmax between them, as one step that rounds wherever the file does. The
// scores of a band of queries stay in the cache.

#include "providers/int8/epilogue.h"
#include "providers/int8/tables.h"
#include "providers/movement/strided_view.h"

namespace octet::int8 {

/// What does not depend on the sizes. An epilogue has the same entry for each column of a panel.
struct AttentionStages {
  int32_t q_zero_point = 0, k_zero_point = 0, weight_zero_point = 0, v_zero_point = 0;
  Epilogue scores;  ///< To bytes or floats. Its residual is the mask.
  Table before_softmax;
  SoftmaxParameters softmax = {};
  Table after_softmax;
  Epilogue result;
};

/// The operands are Q, K, V and the mask, which may be `None`. K has a column for each key. Only K
/// and V may have a column stride other than 1, and then their row stride is 1.
struct AttentionShapes {
  int64_t heads, queries, keys, key_size, value_size;
  HeadMatrices q, k, v, mask, out;
};

/// The stages must outlive the kernel.
std::unique_ptr<Kernel> bind_attention(const Target& target, const AttentionStages& stages,
                                       const AttentionShapes& shapes);

}  // namespace octet::int8
