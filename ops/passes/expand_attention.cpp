// ONNX Runtime's attention operators. They are spelled out as exporters do, since that is the form
// which the providers fuse, the quantizer quantizes and `skip_padding` follows.
//
// Several inputs mean different things by their rank, which is seldom known at load. The choice is
// then made in shape arithmetic, which costs nothing in a run.

#include <array>
#include <limits>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/params/grouped_attention.h"
#include "ops/passes/expansion.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

constexpr int kRotaryOpset = 23;

int64_t head_count(const Expansion& e) { return positive_attribute(e.node(), "num_heads"); }

/// A list of one boolean.
ValueId has_rank(Expansion& e, ValueId value, int64_t rank) {
  return e.add("Equal", {e.add("Shape", {e.add("Shape", {value})}), e.list({rank})});
}

ValueId choose(Expansion& e, ValueId condition, ValueId if_true, ValueId if_false) {
  return e.add("Where", {condition, if_true, if_false});
}

/// The first node before `value` that is none of `skipped`; null for an input or a constant.
const Node* source_of(Expansion& e, ValueId value, Expansion::Names skipped) {
  constexpr int kDeepest = 16;
  const Node* node = e.editor().producer(value);
  for (int depth = 0; node && is_any(*node, skipped) && depth < kDeepest; ++depth) {
    const bool constant_first = e.editor().constant(node->input(0)).defined();
    node = e.editor().producer(node->input(constant_first ? 1 : 0));
  }
  return node;
}

/// Which keys a mask of any form keeps, as booleans that broadcast to the scores.
ValueId kept_keys(Expansion& e, ValueId mask, ValueId batch, ValueId keys) {
  const ValueId one = e.list({1});
  const ValueId places = e.cast(e.count_to(keys), DataType::Int32);
  const auto integer = [&](int32_t value) { return e.constant(make_scalar(value)); };
  if (const Node* source = source_of(e, mask, {"Cast"}); source && source->is("ReduceSum")) {
    const ValueId lengths = e.add("Reshape", {mask, e.concat({batch, one, one, one})});
    return e.add("Greater", {lengths, places});
  }
  const std::optional<size_t> rank = e.known_rank(mask);
  if (rank > 3U) fail(ErrorCode::Unsupported, "a mask of {} axes is not supported", *rank);

  // A length must exceed a key's place, and any other element 0. One column hides nothing.
  const ValueId is_list = has_rank(e, mask, 1);
  const ValueId columns = choose(e, is_list, one, e.size_list(mask, -1));
  const ValueId rows =
      choose(e, has_rank(e, mask, 3), e.slice(e.concat({e.add("Shape", {mask}), one}), 1, 2), one);
  const ValueId shape =
      e.concat({choose(e, is_list, batch, e.size_list(mask, 0)), one, rows, columns});
  const ValueId least = choose(e, e.add("Equal", {columns, one}),
                               integer(std::numeric_limits<int32_t>::min()), integer(0));
  const ValueId bound = choose(e, is_list, places, least);
  if (rank > 1U) return e.add("Greater", {e.add("Reshape", {mask, shape}), bound});

  // A list of twice the length has the starts after the ends.
  const ValueId has_starts =
      e.add("And", {is_list, e.add("Greater", {e.size_list(mask, 0), batch})});
  const ValueId halves =
      e.add("Reshape", {mask, e.concat({choose(e, has_starts, e.list({2}), one), shape})});
  const ValueId latest =
      choose(e, has_starts, places, integer(std::numeric_limits<int32_t>::max()));
  return e.add("And", {e.add("Greater", {e.add("Gather", {halves, e.index(0)}), bound}),
                       e.add("LessOrEqual", {e.add("Gather", {halves, e.index(-1)}), latest})});
}

struct Heads {
  ValueId q, k, v;  ///< [batch, heads, tokens, size], with any past.
  ValueId width;    ///< Of all the queries' heads together: a scalar.
  ValueId past;     ///< Whose last axis but one counts the earlier tokens. May be omitted.
  ValueId mask, bias;
};

ValueId scale_scores(Expansion& e, ValueId scores, ValueId width) {
  if (const float scale = e.real("scale", 0); scale != 0)
    return e.add("Mul", {scores, e.number(scale)});
  const ValueId size = e.to_float(e.add("Div", {width, e.index(head_count(e))}));
  return e.add("Div", {scores, e.add("Sqrt", {size})});
}

/// Gives output 0, and returns the scores. The causal mask fits only as many new keys as queries.
ValueId attend(Expansion& e, const Heads& h) {
  ValueId scores = e.add("MatMul", {h.q, e.transpose(h.k, {0, 1, 3, 2})});
  scores = e.plus(scale_scores(e, scores, h.width), h.bias);
  if (h.mask != ValueId::None) {
    const ValueId kept = kept_keys(e, h.mask, e.size_list(h.q, 0), e.size(h.k, 2));
    const ValueId filter = e.number(e.real("mask_filter_value", -10000));
    scores = e.add("Add", {scores, choose(e, kept, e.number(0), filter)});
  }
  if (e.integer("unidirectional", 0) != 0) {
    const ValueId past = h.past == ValueId::None ? e.index(0) : e.size(h.past, -2);
    const ValueId end = e.add("Add", {past, e.size(h.q, 2)});
    const ValueId own = e.add("Unsqueeze", {e.add("Range", {past, end, e.index(1)}), e.list({1})});
    scores = choose(e, e.add("LessOrEqual", {e.count_to(end), own}), scores,
                    e.number(std::numeric_limits<float>::lowest()));
  }
  const ValueId weights = e.add("Softmax", {scores}, {{"axis", int64_t{-1}}});
  const ValueId result = e.transpose(e.add("MatMul", {weights, h.v}), {0, 2, 1, 3});
  e.give(0, e.add("Reshape", {result, e.list({0, 0, -1})}));
  return scores;
}

/// From [batch, tokens, heads * size]. Any other rank is an error when the shapes are known.
ValueId split_heads(Expansion& e, ValueId x) {
  const ValueId shape =
      e.concat({e.slice(e.add("Shape", {x}), 0, -1), e.list({head_count(e), -1})});
  return e.transpose(e.add("Reshape", {x, shape}), {0, 2, 1, 3});
}

/// Columns [begin, end), each bound a list of one.
ValueId columns_of(Expansion& e, ValueId x, ValueId begin, ValueId end) {
  return x == ValueId::None ? x : e.add("Slice", {x, begin, end, e.list({-1})});
}

/// Where the columns of Q, K and V start, and where the last end.
std::array<ValueId, 4> projection_bounds(Expansion& e) {
  const ValueId all = e.size_list(e.required(1), -1);
  const std::span<const int64_t> sizes = e.node().attributes.integers("qkv_hidden_sizes");
  const std::optional<Shape> weights = e.known_shape(1);
  const int64_t known = weights && !weights->empty() ? weights->back() : -1;
  if (sizes.empty()) {
    if (known >= 0 && known % 3 != 0) invalid("{} columns are not those of Q, K and V", known);
    const ValueId third = e.add("Div", {all, e.list({3})});
    return {e.list({0}), third, e.add("Add", {third, third}), all};
  }
  const Shape widths = bounded_list(e.node(), "qkv_hidden_sizes", 3, 1);
  if (known >= 0 && widths[0] + widths[1] + widths[2] != known)
    invalid("qkv_hidden_sizes do not add up to the weights' {} columns", known);
  return {e.list({0}), e.list({widths[0]}), e.list({widths[0] + widths[1]}), all};
}

/// `project` gives a range of the projection's columns. Keys and values share one cache.
template <typename Project>
void project_and_attend(Expansion& e, const Project& project, ValueId mask, ValueId past,
                        ValueId bias) {
  e.require("do_rotary", 0);
  e.require("rotary_embedding_dim", 0);
  e.require("past_present_share_buffer", 0);
  const std::array<ValueId, 4> bounds = projection_bounds(e);
  const auto part = [&](size_t i) { return split_heads(e, project(bounds[i], bounds[i + 1])); };
  Heads h{part(0), part(1), part(2), e.add("Gather", {bounds[1], e.index(0)}), past, mask, bias};
  if (past == ValueId::None && !e.wants(1)) {
    attend(e, h);
    return;
  }
  const ValueId first = e.list({0});
  ValueId present = e.concat({e.add("Unsqueeze", {h.k, first}), e.add("Unsqueeze", {h.v, first})});
  if (past != ValueId::None) {
    present = e.concat({past, present}, 3);
    h.k = e.add("Gather", {present, e.index(0)});
    h.v = e.add("Gather", {present, e.index(1)});
  }
  attend(e, h);
  e.give(1, present);
}

// Three products rather than one let the quantizer give Q, K and V a range each.
void expand_attention(Expansion& e) {
  e.refuse_input(6, "past_sequence_length");
  e.accept(6, 2,
           {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
            "qkv_hidden_sizes", "rotary_embedding_dim", "scale", "unidirectional"});
  const auto project = [&](ValueId begin, ValueId end) {
    const ValueId product =
        e.add("MatMul", {e.required(0), columns_of(e, e.required(1), begin, end)});
    return e.plus(product, columns_of(e, e.optional(2), begin, end));
  };
  project_and_attend(e, project, e.optional(3), e.optional(4), e.optional(5));
}

void expand_quantized_attention(Expansion& e) {
  e.accept(9, 2,
           {"do_rotary", "mask_filter_value", "num_heads", "past_present_share_buffer",
            "qkv_hidden_sizes", "scale", "unidirectional"});
  const ValueId all =
      e.integer_product({e.required(0), e.required(1), e.optional(6), e.optional(7)}, e.required(3),
                        e.required(4), e.required(2));
  const auto project = [&](ValueId begin, ValueId end) { return columns_of(e, all, begin, end); };
  project_and_attend(e, project, e.optional(5), e.optional(8), ValueId::None);
}

/// MultiHeadAttention's keys or values. Those that come split into heads have their bias already.
ValueId keys_or_values(Expansion& e, ValueId x, ValueId bias) {
  const std::optional<size_t> rank = e.known_rank(x);
  const Node* source = source_of(e, x, {"Add", "Cast", "Mul", "RotaryEmbedding", "Slice", "Split"});
  const bool projected = source && source->op_type.find("MatMul") != std::string::npos;
  if (rank == 4U) return x;
  if (rank || projected) return split_heads(e, e.plus(x, bias));

  // As [batch, heads or 1, tokens, 1 or heads, size].
  const ValueId joined = has_rank(e, x, 3);
  const ValueId one = e.list({1}), heads = e.list({head_count(e)});
  const ValueId batch = e.size_list(x, 0), tokens = e.size_list(x, -2), rest = e.list({-1});
  if (bias != ValueId::None) {
    const ValueId own = columns_of(e, bias, e.list({0}), e.size_list(x, -1));
    x = e.add("Add", {x, choose(e, joined, own, e.number(0))});
  }
  const ValueId shape =
      e.concat({batch, choose(e, joined, one, heads), tokens, choose(e, joined, heads, one), rest});
  return e.add("Reshape", {e.transpose(e.add("Reshape", {x, shape}), {0, 1, 3, 2, 4}),
                           e.concat({batch, heads, tokens, rest})});
}

void expand_multi_head_attention(Expansion& e) {
  e.refuse_input(8, "past_sequence_length");
  e.refuse_input(9, "cache_indirection");
  e.accept(8, 4, {"mask_filter_value", "num_heads", "scale", "unidirectional"});
  if (!e.has(1) || !e.has(2)) {
    fail(ErrorCode::Unsupported, "packed inputs are not supported: it needs 'key' and 'value'");
  }
  const ValueId query = e.required(0);
  const ValueId width = e.size_list(query, -1);
  const ValueId twice = e.add("Add", {width, width});
  const auto bias = [&](ValueId begin, ValueId end) {
    return columns_of(e, e.optional(3), begin, end);
  };
  Heads h{split_heads(e, e.plus(query, bias(e.list({0}), width))),
          keys_or_values(e, e.required(1), bias(width, twice)),
          keys_or_values(e, e.required(2), bias(twice, e.list({INT64_MAX}))),
          e.size(query, -1),
          e.optional(6),
          e.optional(4),
          e.optional(5)};
  if (e.has(6) || e.has(7)) {
    h.k = e.concat({e.required(6), h.k}, 2);
    h.v = e.concat({e.required(7), h.v}, 2);
  }
  e.give(3, attend(e, h));
  e.give(1, e.add("Identity", {h.k}));
  e.give(2, e.add("Identity", {h.v}));
}

/// Positions of [batch, tokens], also where one element says where they start.
ValueId rotary_positions(Expansion& e) {
  const ValueId x = e.required(0), given = e.required(1);
  if (e.known_rank(given) == 2U) return given;
  const ValueId counts = e.add("Equal", {e.add("Size", {given}), e.index(1)});
  const ValueId steps = choose(e, counts, e.count_to(e.size(x, -2)), e.index(0));
  const ValueId shape = e.concat({e.size_list(x, 0), e.size_list(x, -2)});
  return e.add("Add", {given, e.add("Expand", {steps, shape})});
}

void expand_rotary(Expansion& e) {
  // ONNX Runtime's kernel reads `scale` and never uses it.
  e.accept(4, 1,
           {"interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim", "scale"});
  e.require("is_packed_batching", 0);
  const ValueId x = e.required(0), positions = rotary_positions(e);
  Attributes attributes = e.attributes_without("scale");
  attributes.erase("is_packed_batching");
  const auto rotate = [&](ValueId heads, ValueId places) {
    return e.add("RotaryEmbedding", {heads, e.required(2), e.required(3), places}, attributes,
                 kRotaryOpset);
  };
  if (e.integer("num_heads", 0) != 0 || e.known_rank(x) == 4U)
    return e.finish(rotate(x, positions));
  if (e.integer("rotary_embedding_dim", 0) != 0) invalid("rotary_embedding_dim needs num_heads");

  // The tables give a head's size. Where heads are joined, each token counts as a sequence.
  const ValueId tokens = choose(e, has_rank(e, x, 3), e.list({1}), e.size_list(x, -2));
  const ValueId places = e.add("Reshape", {positions, e.concat({e.list({-1}), tokens})});
  const ValueId pairs = e.size_list(e.required(2), 1);
  const ValueId shape =
      e.concat({e.size_list(places, 0), e.list({-1}), tokens, e.add("Add", {pairs, pairs})});
  e.finish(e.add("Reshape", {rotate(e.add("Reshape", {x, shape}), places), e.add("Shape", {x})}));
}

/// The node stays. This refuses what its definition lacks.
void check_grouped_attention(Expansion& e) {
  constexpr std::string_view kLater[] = {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight",
                                         "query_seqlens"};
  for (size_t i = 0; i < std::size(kLater); ++i)
    e.refuse_input(grouped_input::kInputCount + i, kLater[i]);
  e.refuse_output(3, "output_qk");
  // The epsilons belong to the norms, whose weights are refused.
  e.accept(grouped_input::kInputCount, 3,
           {"causal", "do_rotary", "k_norm_epsilon", "k_quant_type", "kv_cache_bit_width",
            "kv_num_heads", "local_window_size", "num_heads", "q_norm_epsilon", "qk_norm_epsilon",
            "qk_output", "rotary_interleaved", "scale", "sliding_window_cache", "smooth_softmax",
            "softcap", "v_quant_type"});
  e.require("causal", 1);
  for (const auto* name : {"kv_cache_bit_width", "qk_output", "sliding_window_cache"})
    e.require(name, 0);
  for (const auto* name : {"k_quant_type", "v_quant_type"}) {
    if (e.node().attributes.text(name, "NONE") != "NONE")
      fail(ErrorCode::Unsupported, "attribute '{}' is not supported unless it is NONE", name);
  }

  // The total sizes the cache. If it is data, it is made the size of an empty tensor: what follows
  // is then planned at run time, and gets the fast kernels.
  const ValueId total = e.required(grouped_input::kTotal);
  const Node* source =
      source_of(e, total, {"Add", "Cast", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"});
  if (e.editor().constant(total).defined() || (source && source->is("Shape"))) return;
  const ValueId count = e.add("Reshape", {e.cast(total, DataType::Int64), e.list({1})});
  const ValueId empty = e.add("ConstantOfShape", {e.concat({count, e.list({0})})});
  e.replace_input(grouped_input::kTotal, e.cast(e.size(empty, 0), DataType::Int32));
}

constexpr Expander kExpanders[] = {
    {{kMicrosoftDomain, "Attention"}, expand_attention},
    {{kMicrosoftDomain, "GroupQueryAttention"}, check_grouped_attention},
    {{kMicrosoftDomain, "MultiHeadAttention"}, expand_multi_head_attention},
    {{kMicrosoftDomain, "QAttention"}, expand_quantized_attention},
    {{kMicrosoftDomain, "RotaryEmbedding"}, expand_rotary},
};

}  // namespace

std::span<const Expander> attention_expanders() { return kExpanders; }

}  // namespace octet
