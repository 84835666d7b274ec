// The Attention operator, with or without a cache.

#include <cmath>

#include "ops/params/attention.h"
#include "providers/fp32/attention.h"
#include "providers/movement/strided_copy.h"

namespace octet::fp32 {
namespace {

enum Input : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths };

/// An operand as [batch, heads, tokens, size].
struct Tokens {
  Shape shape;
  Shape strides;

  /// With three axes, the last holds all the heads.
  Tokens(const Shape& own, int64_t heads) : shape(own), strides(strides_of(own)) {
    if (own.size() == 4) return;
    const int64_t size = own[2] / heads;
    shape = {own[0], heads, own[1], size};
    strides = {strides[0], size, strides[1], 1};
  }
};

Tokens tokens_of(const Node& node, const ShapeTable& shapes, size_t input) {
  return {shapes[node.input(input)],
          node.attributes.integer(input == kQuery ? "q_num_heads" : "kv_num_heads", 1)};
}

/// The past keys or values, and then the new ones.
struct Cache {
  Tokens fresh;
  int64_t past;
  Tokens all;

  Cache(const Node& node, const ShapeTable& shapes, size_t input)
      : fresh(tokens_of(node, shapes, input)),
        past(node.input(kPastKey) == ValueId::None ? 0 : shapes[node.input(kPastKey)][2]),
        all({fresh.shape[0], fresh.shape[1], past + fresh.shape[2], fresh.shape[3]}, 1) {}

  void join(const Mover& mover, ThreadPool& pool, const Buffer& old, const Buffer& added,
            float* to) const {
    Shape shape = fresh.shape;
    shape[2] = past;
    if (past > 0) copy_strided(mover, pool, shape, old.data, strides_of(shape), to, all.strides);
    copy_strided(mover, pool, fresh.shape, added.data, fresh.strides, to + past * shape[3],
                 all.strides);
  }
};

Attention attention_of(const Node& node, const ShapeTable& shapes, const Tokens& k,
                       const Tokens& v) {
  const Tokens q = tokens_of(node, shapes, kQuery);
  const int64_t batch = q.shape[0], heads = q.shape[1];
  const auto own_heads = [&](const Shape& strides) {
    return HeadMatrices{{strides[0], strides[1]}, strides[2], 1, {batch, heads}};
  };
  const Shape groups{batch, k.shape[1], heads / k.shape[1]};
  const float scale = node.attributes.real("scale", 1 / std::sqrt(static_cast<float>(q.shape[3])));
  const float cap = std::max(node.attributes.real("softcap", 0), 0.f);
  Attention attention{
      .heads = batch * heads,
      .queries = q.shape[2],
      .keys = k.shape[2],
      .key_size = q.shape[3],
      .value_size = v.shape[3],
      .scale = cap > 0 ? scale / cap : scale,
      .cap = cap,
      .causal = node.attributes.integer("is_causal", 0) != 0,
      .heads_per_length = node.input(kLengths) == ValueId::None ? 0 : heads,
      .zeroed = ZeroedRows::WhollyMasked,
      .q = own_heads(q.strides),
      .k = {{k.strides[0], k.strides[1], 0}, 1, k.strides[2], groups},
      .v = {{v.strides[0], v.strides[1], 0}, v.strides[2], 1, groups},
      .out = own_heads(Tokens(shapes[node.output()], heads).strides),
  };
  if (const ValueId mask = node.input(kMask); mask != ValueId::None) {
    // A short mask hides the keys past its end.
    attention.keys = shapes[mask].back();
    attention.mask_count = 1;
    attention.masks[0].matrices =
        own_heads(broadcast_strides(shapes[mask], strides_of(shapes[mask]), 4));
    if (shapes.type(mask) == DataType::Bool)
      attention.masks[0].rule = {MaskRule::Kind::AddsChoice, 0, -kInfinity};
  }
  return attention;
}

/// The step's last two inputs are the pasts. A cache that is not an output is joined in scratch.
std::unique_ptr<Kernel> bind_with_cache(const Routines& routines, const Node& node,
                                        const ShapeTable& shapes) {
  const std::array caches = {Cache(node, shapes, kKey), Cache(node, shapes, kValue)};
  Attention attention = attention_of(node, shapes, caches[0].all, caches[1].all);
  attention.first_position = caches[0].past;
  std::unique_ptr<Kernel> attend = bind_attention(routines, attention);
  KernelNeeds needs = attend->needs;
  for (size_t i = 0; i < caches.size(); ++i) {
    if (node.output(1 + i) == ValueId::None)
      needs.shared_scratch += caches[i].all.shape.elements() * sizeof(float);
  }
  auto run = [&routines, caches, attend = std::move(attend)](const KernelArgs& args) {
    std::array<Buffer, kLengths + 1> inputs;
    std::ranges::copy(args.inputs, inputs.begin());
    auto* spare = scratch_as<float>(args.shared_scratch);
    for (size_t i = 0; i < caches.size(); ++i) {
      auto* all = args.outputs[1 + i].as<float>();
      if (!all) all = std::exchange(spare, spare + caches[i].all.shape.elements());
      caches[i].join(routines.mover, args.pool, args.inputs.last(2)[i], inputs[kKey + i], all);
      inputs[kKey + i] = {all};
    }
    KernelArgs joined = args;
    joined.inputs = inputs;
    attend->run(joined);
  };
  return make_kernel(std::move(run), needs);
}

}  // namespace

Offer offer_attention(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const auto is_absent_or = [&](size_t input, DataType type) {
    return node.input(input) == ValueId::None || context.type(node.input(input)) == type;
  };
  if (node.output() == ValueId::None || node.output(3) != ValueId::None)
    return Declined{"it gives its scores, or no result"};
  if (attention_window(node).is_limited()) return Declined{"it has a sliding window"};
  if (!is_absent_or(kValue, DataType::Float32) || !is_absent_or(kLengths, DataType::Int64) ||
      !(is_absent_or(kMask, DataType::Bool) || is_absent_or(kMask, DataType::Float32))) {
    return Declined{"it has mixed types"};
  }
  const bool cached = node.input(kPastKey) != ValueId::None || node.output(1) != ValueId::None ||
                      node.output(2) != ValueId::None;
  Claim claim = start_claim({id}, "attention");
  for (const size_t input : {kQuery, kKey, kValue, kMask, kLengths}) {
    if (node.input(input) != ValueId::None) claim.inputs.push_back({node.input(input)});
  }
  claim.outputs = {{node.output()}};
  if (cached) {
    claim.inputs.insert(claim.inputs.end(), {{node.input(kPastKey)}, {node.input(kPastValue)}});
    claim.outputs.insert(claim.outputs.end(), {{node.output(1)}, {node.output(2)}});
  }
  claim.bind = [&node, cached](const ShapeTable& shapes, Target& target) {
    const Routines& routines = routines_for(target);
    if (cached) return bind_with_cache(routines, node, shapes);
    return bind_attention(routines, attention_of(node, shapes, tokens_of(node, shapes, kKey),
                                                 tokens_of(node, shapes, kValue)));
  };
  return claim;
}

}  // namespace octet::fp32
