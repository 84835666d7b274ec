// Attention and the operators that go with it.

#include "ops/params/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// A tensor of [batch, heads, tokens, size], or of [batch, tokens, heads * size].
struct Heads {
  Heads(const Node& node, const Shape& shape, std::string_view count)
      : batch(shape[0]),
        heads(shape.size() == 3 ? positive_attribute(node, count) : shape[1]),
        tokens(shape[shape.size() - 2]),
        size(shape.size() == 3 ? shape[2] / heads : shape[3]),
        packed(shape.size() == 3) {
    if (packed && shape[2] % heads != 0) {
      invalid("{} cannot be split into {} heads", to_string(shape), heads);
    }
  }

  int64_t offset(int64_t item, int64_t head, int64_t token) const {
    return size * (packed ? (item * tokens + token) * heads + head
                          : (item * heads + head) * tokens + token);
  }

  Shape shape() const {
    return packed ? Shape{batch, tokens, checked_multiply(heads, size)}
                  : Shape{batch, heads, tokens, size};
  }

  int64_t batch;
  int64_t heads;
  int64_t tokens;
  int64_t size;
  bool packed;
};

enum AttentionInput : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kUnpadded };

void infer_attention(const InferContext& c) {
  const DataType type = typed_input(c, kQuery, kFloats).type;
  const DataType value_type = typed_input(c, kValue, kFloats).type;
  typed_input(c, kKey, only(type));
  for (const size_t i : {kQuery, kKey, kValue}) require_rank(c, i, 3, 4);
  Heads q(c.node, c.input(kQuery).shape, "q_num_heads");
  const Heads k(c.node, c.input(kKey).shape, "kv_num_heads");
  const Heads v(c.node, c.input(kValue).shape, "kv_num_heads");
  if (k.batch != q.batch || v.batch != q.batch || k.heads == 0 || q.heads % k.heads != 0 ||
      v.heads != k.heads || v.tokens != k.tokens || k.size != q.size || q.size == 0) {
    invalid("Q {}, K {} and V {} do not fit together", to_string(q.shape()), to_string(k.shape()),
            to_string(v.shape()));
  }
  int64_t past = 0;
  if (c.has_input(kPastKey) || c.has_input(kPastValue)) {
    require_rank(c, kPastKey, 4, 4);
    past = c.input(kPastKey).shape[2];
    shaped_input(c, kPastKey, only(type), {k.batch, k.heads, past, k.size});
    shaped_input(c, kPastValue, only(value_type), {v.batch, v.heads, past, v.size});
  }
  const int64_t total = checked_add(past, k.tokens);
  if (c.has_input(kMask)) {
    require_rank(c, kMask, 1, 4);
    const Shape& mask = typed_input(c, kMask, kNumbers | kBool).shape;
    require_broadcasts_to(mask, {q.batch, q.heads, q.tokens, std::min(mask.back(), total)});
  }
  if (c.has_input(kUnpadded)) shaped_input(c, kUnpadded, kIndices, {q.batch});
  attention_window(c.node);
  q.size = v.size;
  c.set_output(0, type, q.shape());
  c.set_output(1, type, {k.batch, k.heads, total, k.size});
  c.set_output(2, value_type, {v.batch, v.heads, total, v.size});
  c.set_output(3, type, {q.batch, q.heads, q.tokens, total});
}

// The past and the new keys or values, as float64 [batch, heads, all tokens, size].
Tensor join_cache(const OpCall& call, size_t fresh, size_t cached, size_t output) {
  const Heads h(call.node, call.inputs[fresh].shape(), "kv_num_heads");
  const int64_t past = call.has_input(cached) ? call.inputs[cached].shape()[2] : 0;
  Tensor all(DataType::Float64, {h.batch, h.heads, past + h.tokens, h.size});
  double* to = all.values<double>().data();
  for (int64_t row = 0; all.size() > 0 && row < h.batch * h.heads; ++row) {
    if (past > 0) read_run(call.inputs[cached], row * past * h.size, 1, past * h.size, to);
    to += past * h.size;
    for (int64_t t = 0; t < h.tokens; ++t, to += h.size) {
      read_run(call.inputs[fresh], h.offset(row / h.heads, row % h.heads, t), 1, h.size, to);
    }
  }
  if (call.has_output(output)) convert_elements(all, call.outputs[output]);
  return all;
}

// A row that is all masked becomes zeros.
void softmax(std::span<double> row) {
  double largest = kMasked;
  for (const double x : row) largest = std::max(largest, x);
  double sum = 0;
  for (double& x : row) sum += x = x == kMasked ? 0 : std::exp(x - largest);
  if (sum == 0) return;
  for (double& x : row) x /= sum;
}

void add_mask(const Tensor& mask, const Shape& query, int64_t item, int64_t head, int64_t token,
              std::span<double> row) {
  const int64_t length = mask.shape().back();
  const Shape strides = broadcast_strides(mask.shape(), joined(query, {length}));
  const int64_t first = item * strides[0] + head * strides[1] + token * strides[2];
  for (int64_t j = 0; j < std::ssize(row); ++j) {
    const double entry = j < length ? Reals(mask)[first + j] : kMasked;
    row[j] += mask.type() != DataType::Bool ? entry : entry > 0 ? 0 : kMasked;
  }
}

void run_attention(const OpCall& call) {
  const Attributes& attributes = call.node.attributes;
  const Heads q(call.node, call.inputs[kQuery].shape(), "q_num_heads");
  const Tensor keys = join_cache(call, kKey, kPastKey, 1);
  const Tensor values = join_cache(call, kValue, kPastValue, 2);
  Heads y = q;
  y.size = values.shape()[3];
  const int64_t total = keys.shape()[2];
  const int64_t past = call.has_input(kPastKey) ? call.inputs[kPastKey].shape()[2] : 0;
  const double scale = attributes.real("scale", 1 / std::sqrt(static_cast<float>(q.size)));
  const double softcap = attributes.real("softcap", 0.f);
  const bool causal = attributes.integer("is_causal", 0) != 0;
  const AttentionWindow window = attention_window(call.node);
  const int64_t shown = call.has_output(3) ? attributes.integer("qk_matmul_output_mode", 0) : -1;

  Tensor scratch(DataType::Float64, {total + q.size + y.size});
  const std::span<double> scores = scratch.values<double>().first(total);
  const std::span<double> query = scratch.values<double>().subspan(total, q.size);
  const std::span<double> result = scratch.values<double>().last(y.size);
  for (int64_t row = 0; row < q.batch * q.heads * q.tokens; ++row) {
    const int64_t token = row % q.tokens;
    const int64_t head = row / q.tokens % q.heads;
    const int64_t item = row / q.tokens / q.heads;
    const int64_t shared = row / q.tokens / (q.heads / keys.shape()[1]) * total;
    const auto show = [&](int64_t stage) {
      if (stage == shown) write_run(call.outputs[3], row * total, total, scores.data());
    };
    read_run(call.inputs[kQuery], q.offset(item, head, token), 1, q.size, query.data());
    const double* key = keys.values<double>().data() + shared * q.size;
    for (double& score : scores) {
      double sum = 0;
      for (const double x : query) sum += x * *key++;
      score = sum * scale;
    }
    show(0);
    if (softcap > 0) {
      for (double& score : scores) score = softcap * std::tanh(score / softcap);
    }
    show(1);
    if (call.has_input(kMask)) {
      add_mask(call.inputs[kMask], {q.batch, q.heads, q.tokens}, item, head, token, scores);
    }
    int64_t position = past + token;
    int64_t visible = total;
    if (call.has_input(kUnpadded)) {
      // The queries are the last of the tokens that are not padding.
      visible = std::clamp<int64_t>(Integers(call.inputs[kUnpadded])[item], 0, INT64_MAX / 2);
      position = visible - q.tokens + token;
    }
    for (int64_t j = 0; j < total; ++j) {
      if (j >= visible || (causal && j > position) || !window.covers(j - position)) {
        scores[j] = kMasked;
      }
    }
    show(2);
    softmax(scores);
    show(3);
    std::fill(result.begin(), result.end(), 0);
    const double* value = values.values<double>().data() + shared * y.size;
    for (const double score : scores) {
      for (double& sum : result) sum += score * *value++;
    }
    if (call.has_output(0)) {
      write_run(call.outputs[0], y.offset(item, head, token), y.size, result.data());
    }
  }
}

int64_t rotated_pairs(const Node& node, const Heads& x) {
  const int64_t declared = node.attributes.integer("rotary_embedding_dim", 0);
  const int64_t rotated = declared == 0 ? x.size : declared;
  if (rotated < 0 || rotated > x.size || rotated % 2 != 0) {
    invalid("cannot rotate {} elements of a head of {}", rotated, x.size);
  }
  return rotated / 2;
}

void infer_rotary(const InferContext& c) {
  const TensorInfo& input = typed_input(c, 0, kFloats);
  require_rank(c, 0, 3, 4);
  require_rank(c, 1, 2, 3);
  const Heads x(c.node, input.shape, "num_heads");
  Shape cache = {x.batch, x.tokens};
  if (c.has_input(3)) {
    shaped_input(c, 3, kIndices, cache);
    cache = {c.input(1).shape[0]};
  }
  cache.push_back(rotated_pairs(c.node, x));
  shaped_input(c, 1, only(input.type), cache);
  shaped_input(c, 2, only(input.type), cache);
  c.set_output(0, input.type, input.shape);
}

void run_rotary(const OpCall& call) {
  const Heads x(call.node, call.inputs[0].shape(), "num_heads");
  const int64_t pairs = rotated_pairs(call.node, x);
  const bool interleaved = call.node.attributes.integer("interleaved", 0) != 0;
  const Reals input(call.inputs[0]);
  convert_elements(call.inputs[0], call.outputs[0]);
  for (int64_t row = 0; row < x.batch * x.tokens; ++row) {
    const int64_t position = call.has_input(3) ? Integers(call.inputs[3])[row] : row;
    if (call.has_input(3) && (position < 0 || position >= call.inputs[1].shape()[0])) {
      fail(ErrorCode::InvalidArgument, "position {} is outside a cache of {}", position,
           call.inputs[1].shape()[0]);
    }
    for (int64_t i = 0; i < x.heads * pairs; ++i) {
      const int64_t pair = i % pairs;
      const double cos = Reals(call.inputs[1])[position * pairs + pair];
      const double sin = Reals(call.inputs[2])[position * pairs + pair];
      const int64_t a =
          x.offset(row / x.tokens, i / pairs, row % x.tokens) + (interleaved ? 2 * pair : pair);
      const int64_t b = a + (interleaved ? 1 : pairs);
      store(call.outputs[0], a, cos * input[a] - sin * input[b]);
      store(call.outputs[0], b, sin * input[a] + cos * input[b]);
    }
  }
}

void infer_tensor_scatter(const InferContext& c) {
  const TensorInfo& cache = c.input(0);
  const size_t rank = cache.shape.size();
  const size_t axis = axis_attribute(c.node, rank, -2);
  if (axis == 0) invalid("axis must not be the batch's");
  require_rank(c, 1, rank, rank);
  Shape update = cache.shape;
  update[axis] = std::min(update[axis], c.input(1).shape[axis]);
  shaped_input(c, 1, only(cache.type), update);
  if (c.has_input(2)) shaped_input(c, 2, kIndices, {cache.shape[0]});
  choice(c.node, "mode", {"linear", "circular"});
  c.set_output(0, cache.type, cache.shape);
}

void run_tensor_scatter(const OpCall& call) {
  Tensor& cache = call.outputs[0];
  if (cache.data() != call.inputs[0].data()) convert_elements(call.inputs[0], cache);
  const size_t axis = axis_attribute(call.node, cache.shape().size(), -2);
  const AxisSplit split(cache.shape(), axis);
  const int64_t length = call.inputs[1].shape()[axis];
  const bool circular = call.node.attributes.text("mode", "") == "circular";
  for (int64_t o = 0; o < split.outer; ++o) {
    const int64_t item = o / (split.outer / cache.shape()[0]);
    const int64_t start = call.has_input(2) ? Integers(call.inputs[2])[item] : 0;
    if (start < 0 || (!circular && start > split.length - length)) {
      fail(ErrorCode::InvalidArgument, "cannot write {} entries at {} in a cache of {}", length,
           start, split.length);
    }
    for (int64_t i = 0; i < length; ++i) {
      const int64_t to = (start % split.length + i) % split.length;
      copy_elements(call.inputs[1], (o * length + i) * split.inner, cache,
                    (o * split.length + to) * split.inner, split.inner);
    }
  }
}

constexpr OpDef kOps[] = {
    {"Attention", 23, infer_attention, run_attention, 7, Trait::KeepsType},
    {"RotaryEmbedding", 23, infer_rotary, run_rotary, 4, Trait::KeepsType},
    {"TensorScatter", 24, infer_tensor_scatter, run_tensor_scatter, 3, Trait::Updates},
};

}  // namespace

std::span<const OpDef> attention_ops() { return kOps; }

}  // namespace octet
