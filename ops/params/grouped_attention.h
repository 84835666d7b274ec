#pragma once

// ONNX Runtime's GroupQueryAttention. Its cache is written at a place that an input gives, which
// no standard operator does without a second copy.

#include <array>

#include "ops/op.h"

namespace octet {

inline bool is_grouped_attention(const Node& node) {
  return node.op_type == "GroupQueryAttention" && node.domain == kMicrosoftDomain;
}

namespace grouped_input {
enum Input : size_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastKeys,  ///< `seqlens_k`
  kTotal,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kInputCount
};
}  // namespace grouped_input

struct GroupedAttention {
  /// Where the queries, keys or values of the new tokens lie.
  struct Part {
    size_t input = 0;
    int64_t column = 0;
    int64_t width = 0;  ///< Of the input's rows.
  };

  /// Checks the node. The elements of `kTotal` must be known.
  explicit GroupedAttention(const InferContext& context);

  /// How many keys a sequence has, its new ones included. Throws if they do not fit the cache.
  int64_t length(int32_t last_key) const;
  /// How many of those come from the past.
  int64_t past(int64_t length) const { return first_prompt ? 0 : length - tokens; }
  /// The row of the rotary tables for a new token. `positions` may be null. Throws if there is
  /// none.
  int64_t position(const int64_t* positions, int64_t item, int64_t token, int64_t length) const;

  Shape cache_shape() const { return {batch, shared_heads, capacity, size}; }

  int64_t batch = 0;
  int64_t tokens = 0;
  int64_t heads = 0;
  int64_t shared_heads = 0;
  int64_t size = 0;
  std::array<Part, 3> parts;
  int64_t past_capacity = 0;
  int64_t capacity = 0;
  int64_t most_keys = 0;
  bool first_prompt = false;  ///< There is no past, and padding is on the right.

  float scale = 1;
  float cap = 0;
  int64_t window = 0;  ///< The keys that a query sees, its own included; 0 for all.
  bool has_sinks = false;

  int64_t pairs = 0;  ///< That are rotated in each head.
  int64_t table_rows = 0;
  bool interleaved = false;
};

}  // namespace octet
