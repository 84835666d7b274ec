#include "ops/params/grouped_attention.h"

#include <algorithm>
#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

using namespace grouped_input;

void read_new_tokens(const InferContext& c, GroupedAttention& a) {
  const TensorInfo& query = typed_input(c, kQuery, kFloats);
  require_rank(c, kQuery, 3, 3);
  const bool packed = !c.has_input(kKey) && !c.has_input(kValue);
  const int64_t width = query.shape[2];
  const int64_t count = packed ? a.heads + 2 * a.shared_heads : a.heads;
  if (a.heads % a.shared_heads != 0) invalid("num_heads is not a multiple of kv_num_heads");
  if (width == 0 || width % count != 0) {
    invalid("{} cannot be split into {} heads", to_string(query.shape), count);
  }
  a.batch = query.shape[0];
  a.tokens = query.shape[1];
  a.size = width / count;
  const int64_t shared_width = a.shared_heads * a.size;
  a.parts[0] = {kQuery, 0, width};
  for (const size_t i : {kKey, kValue}) {
    if (!packed) shaped_input(c, i, only(query.type), {a.batch, a.tokens, shared_width});
    const int64_t column = width - (i == kKey ? 2 : 1) * shared_width;
    a.parts[i] = packed ? GroupedAttention::Part{kQuery, column, width}
                        : GroupedAttention::Part{i, 0, shared_width};
  }
}

void read_cache(const InferContext& c, GroupedAttention& a) {
  if (c.has_input(kPastKey) || c.has_input(kPastValue)) {
    require_rank(c, kPastKey, 4, 4);
    a.past_capacity = c.input(kPastKey).shape[2];
    for (const size_t i : {kPastKey, kPastValue}) {
      shaped_input(c, i, only(c.input(kQuery).type),
                   {a.batch, a.shared_heads, a.past_capacity, a.size});
    }
  }
  if (typed_input(c, kLastKeys, only(DataType::Int32)).shape.elements() != a.batch) {
    invalid("seqlens_k must have an element for each of the {} sequence(s)", a.batch);
  }
  const int64_t total = Integers(*scalar_input(c, kTotal, only(DataType::Int32)).data)[0];
  if (total < a.tokens) {
    invalid("total_sequence_length is {}, but {} token(s) are new", total, a.tokens);
  }
  a.first_prompt = total == a.tokens;
  a.most_keys = a.capacity = std::max(a.past_capacity, total);
  if (c.has_input(kBias)) {
    require_rank(c, kBias, 4, 4);
    require_broadcasts_to(typed_input(c, kBias, only(c.input(kQuery).type)).shape,
                          {a.batch, a.heads, a.tokens, c.input(kBias).shape[3]});
    a.most_keys = std::min(a.capacity, c.input(kBias).shape[3]);
    if (a.most_keys < total) invalid("attention_bias has fewer than {} columns", total);
  }
}

void read_rotation(const InferContext& c, GroupedAttention& a) {
  require_rank(c, kCos, 2, 2);
  const TensorInfo& cos = typed_input(c, kCos, only(c.input(kQuery).type));
  shaped_input(c, kSin, only(cos.type), cos.shape);
  a.table_rows = cos.shape[0];
  a.pairs = cos.shape[1];
  a.interleaved = c.node.attributes.integer("rotary_interleaved", 0) != 0;
  if (a.pairs == 0 || a.pairs > a.size / 2) {
    invalid("cannot rotate {} pairs in a head of {}", a.pairs, a.size);
  }
  if (!c.has_input(kPositions)) return;
  const Shape& positions = typed_input(c, kPositions, only(DataType::Int64)).shape;
  if (!a.first_prompt || positions.elements() == 0) {
    shaped_input(c, kPositions, only(DataType::Int64), {a.batch, a.tokens});
  }
}

}  // namespace

GroupedAttention::GroupedAttention(const InferContext& context)
    : heads(positive_attribute(context.node, "num_heads")),
      shared_heads(positive_attribute(context.node, "kv_num_heads")) {
  const Attributes& attributes = context.node.attributes;
  read_new_tokens(context, *this);
  read_cache(context, *this);
  if (attributes.integer("do_rotary", 0) != 0) read_rotation(context, *this);
  scale = attributes.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(size));
  cap = std::max(attributes.real("softcap", 0), 0.f);
  if (attributes.integer("local_window_size", -1) != -1) {
    window = positive_attribute(context.node, "local_window_size");
  }
  if (context.has_input(kSinks)) shaped_input(context, kSinks, kFloats, {heads});
  has_sinks = context.has_input(kSinks) || attributes.integer("smooth_softmax", 0) == 1;
}

int64_t GroupedAttention::length(int32_t last_key) const {
  const int64_t keys = int64_t{last_key} + 1;
  const int64_t least = first_prompt ? 0 : tokens;
  const int64_t most = first_prompt ? most_keys : std::min(most_keys, past_capacity + tokens);
  if (keys < least || keys > most) {
    fail(ErrorCode::InvalidArgument, "seqlens_k holds {}, but must be from {} to {}", last_key,
         least - 1, most - 1);
  }
  return keys;
}

int64_t GroupedAttention::position(const int64_t* positions, int64_t item, int64_t token,
                                   int64_t length) const {
  const bool counts = !positions || first_prompt;
  const int64_t start = !positions ? past(length) : positions[counts ? 0 : item * tokens + token];
  const int64_t step = counts ? token : 0;
  if (start < 0 || start >= table_rows - step) {
    fail(ErrorCode::InvalidArgument, "position {} + {} is outside a cache of {}", start, step,
         table_rows);
  }
  return start + step;
}

}  // namespace octet
