// Layers that carry a state from token to token: LinearAttention and CausalConvWithState.

#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

enum LinearAttentionInput : size_t { kQuery, kKey, kValue, kPastState, kDecay, kRate };

struct LinearAttention {
  LinearAttention(const Node& node, const Shape& query, const Shape& value)
      : batch(query[0]),
        tokens(query[1]),
        query_heads(positive_attribute(node, "q_num_heads")),
        key_heads(positive_attribute(node, "kv_num_heads")),
        heads(node.attributes.integer("v_num_heads", 0) == 0
                  ? key_heads
                  : positive_attribute(node, "v_num_heads")),
        output_heads(std::max(query_heads, heads)),
        key_size(query[2] / query_heads),
        value_size(value[2] / heads) {}

  int64_t batch;
  int64_t tokens;
  int64_t query_heads;
  int64_t key_heads;
  int64_t heads;  ///< Of the values and the state.
  int64_t output_heads;
  int64_t key_size;
  int64_t value_size;
};

void infer_linear_attention(const InferContext& c) {
  const DataType type = typed_input(c, kQuery, kFloats).type;
  require_rank(c, kQuery, 3, 3);
  require_rank(c, kValue, 3, 3);
  const LinearAttention a(c.node, c.input(kQuery).shape, c.input(kValue).shape);
  if (a.query_heads % a.key_heads != 0) invalid("q_num_heads is not a multiple of kv_num_heads");
  if (a.heads != a.key_heads && (a.heads % a.key_heads != 0 || a.query_heads != a.key_heads)) {
    invalid("v_num_heads must be a multiple of kv_num_heads, which must equal q_num_heads");
  }
  const auto per_token = [&](size_t i, int64_t width, int64_t other_width) {
    require_rank(c, i, 3, 3);
    shaped_input(c, i, kFloats,
                 {a.batch, a.tokens, c.input(i).shape[2] == other_width ? other_width : width});
  };
  per_token(kQuery, a.query_heads * a.key_size, -1);
  per_token(kKey, a.key_heads * a.key_size, -1);
  per_token(kValue, a.heads * a.value_size, -1);
  const size_t rule = choice(c.node, "update_rule", {"gated_delta", "gated", "delta", "linear"});
  if (c.has_input(kDecay) != (rule < 2) || c.has_input(kRate) != (rule % 2 == 0)) {
    invalid("a gated update_rule takes decay, a delta one takes beta, and no other does");
  }
  if (c.has_input(kDecay)) per_token(kDecay, a.heads, checked_multiply(a.heads, a.key_size));
  if (c.has_input(kRate)) per_token(kRate, a.heads, 1);
  const Shape state = {a.batch, a.heads, a.key_size, a.value_size};
  c.set_output(0, type, {a.batch, a.tokens, checked_multiply(a.output_heads, a.value_size)});
  const DataType state_type =
      c.has_input(kPastState) ? shaped_input(c, kPastState, kFloats, state).type : type;
  c.set_output(1, state_type, state);
  c.set_output(2, state_type, {a.batch, a.tokens, a.heads, a.key_size, a.value_size});
}

// Takes one token into one column of a head's state. Columns do not affect each other.
void absorb_token(const OpCall& call, const LinearAttention& a, int64_t token, int64_t head,
                  int64_t column, std::span<double> state) {
  const int64_t row = token * a.heads + head;
  const int64_t key = row / (a.heads / a.key_heads) * a.key_size;
  const Reals keys(call.inputs[kKey]);
  if (call.has_input(kDecay)) {
    const bool per_head = call.inputs[kDecay].shape()[2] == a.heads;
    for (int64_t i = 0; i < a.key_size; ++i) {
      state[i] *= std::exp(Reals(call.inputs[kDecay])[per_head ? row : row * a.key_size + i]);
    }
  }
  double value = Reals(call.inputs[kValue])[row * a.value_size + column];
  if (call.has_input(kRate)) {
    for (int64_t i = 0; i < a.key_size; ++i) value -= state[i] * keys[key + i];
    value *= Reals(call.inputs[kRate])[call.inputs[kRate].shape()[2] == 1 ? token : row];
  }
  for (int64_t i = 0; i < a.key_size; ++i) state[i] += keys[key + i] * value;
}

void run_linear_attention(const OpCall& call) {
  const LinearAttention a(call.node, call.inputs[kQuery].shape(), call.inputs[kValue].shape());
  const double declared = call.node.attributes.real("scale", 0.f);
  const double scale = declared != 0 ? declared : 1 / std::sqrt(a.key_size);
  const int64_t sharers = a.output_heads / a.heads;
  const Reals queries(call.inputs[kQuery]);
  Tensor scratch(DataType::Float64, {a.key_size});
  const std::span<double> state = scratch.values<double>();
  for (int64_t job = 0; job < a.batch * a.heads * a.value_size; ++job) {
    const int64_t column = job % a.value_size;
    const int64_t head = job / a.value_size % a.heads;
    const int64_t item = job / a.value_size / a.heads;
    const int64_t first = (job - column) * a.key_size + column;
    for (int64_t i = 0; i < a.key_size; ++i) {
      state[i] =
          call.has_input(kPastState) ? Reals(call.inputs[kPastState])[first + i * a.value_size] : 0;
    }
    for (int64_t token = item * a.tokens; token < (item + 1) * a.tokens; ++token) {
      absorb_token(call, a, token, head, column, state);
      for (int64_t i = 0; call.has_output(2) && i < a.key_size; ++i) {
        const int64_t row = (token * a.heads + head) * a.key_size + i;
        store(call.outputs[2], row * a.value_size + column, state[i]);
      }
      for (int64_t sharer = 0; call.has_output(0) && sharer < sharers; ++sharer) {
        const int64_t row = (token * a.heads + head) * sharers + sharer;
        const int64_t query = row / (a.output_heads / a.query_heads) * a.key_size;
        double sum = 0;
        for (int64_t i = 0; i < a.key_size; ++i) sum += queries[query + i] * state[i];
        store(call.outputs[0], row * a.value_size + column, scale * sum);
      }
    }
    for (int64_t i = 0; call.has_output(1) && i < a.key_size; ++i) {
      store(call.outputs[1], first + i * a.value_size, state[i]);
    }
  }
}

bool applies_silu(const Node& node) {
  return choice(node, "activation", {"none", "silu", "swish"}) != 0;
}

void infer_causal_conv(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, 3, 3);
  require_rank(c, 1, 3, 3);
  const int64_t taps = c.input(1).shape[2];
  const Shape state = {x.shape[0], x.shape[1],
                       checked_multiply(taps - 1, positive_attribute(c.node, "dilation", 1))};
  state.elements();  // Throws if there are no taps.
  shaped_input(c, 1, only(x.type), {x.shape[1], 1, taps});
  if (c.has_input(2)) shaped_input(c, 2, only(x.type), {x.shape[1]});
  if (c.has_input(3)) shaped_input(c, 3, only(x.type), state);
  applies_silu(c.node);
  c.set_output(0, x.type, x.shape);
  c.set_output(1, x.type, state);
}

void run_causal_conv(const OpCall& call) {
  const Shape& shape = call.inputs[0].shape();
  const int64_t length = shape[2];
  const int64_t taps = call.inputs[1].shape()[2];
  const int64_t dilation = call.node.attributes.integer("dilation", 1);
  const int64_t past = (taps - 1) * dilation;
  const bool silu = applies_silu(call.node);
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const int64_t channel = row % shape[1];
    // The past state, and then the input.
    const auto joined_at = [&](int64_t i) {
      if (i >= past) return Reals(call.inputs[0])[row * length + i - past];
      return call.has_input(3) ? Reals(call.inputs[3])[row * past + i] : 0;
    };
    for (int64_t i = 0; call.has_output(0) && i < length; ++i) {
      double sum = call.has_input(2) ? Reals(call.inputs[2])[channel] : 0;
      for (int64_t t = 0; t < taps; ++t) {
        sum += joined_at(i + t * dilation) * Reals(call.inputs[1])[channel * taps + t];
      }
      store(call.outputs[0], row * length + i, silu ? sum / (1 + std::exp(-sum)) : sum);
    }
    for (int64_t i = 0; call.has_output(1) && i < past; ++i) {
      store(call.outputs[1], row * past + i, joined_at(length + i));
    }
  }
}

constexpr OpDef kOps[] = {
    {"CausalConvWithState", 27, infer_causal_conv, run_causal_conv, 4, Trait::KeepsType},
    {"LinearAttention", 27, infer_linear_attention, run_linear_attention, 6, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> state_space_ops() { return kOps; }

}  // namespace octet
