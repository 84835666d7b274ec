// GroupQueryAttention as one step. The past is copied once, the new keys are rotated straight into
// the cache, and the heads of a group go through it together.

#include "ops/params/grouped_attention.h"

#include "providers/fp32/attention.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

using namespace grouped_input;

/// The operands are the node's inputs and outputs, omitted ones included.
class GroupedAttentionKernel final : public Kernel {
 public:
  GroupedAttentionKernel(const Routines& routines, const Node& node, const GroupedAttention& a,
                         const Shape& bias)
      : routines_(routines), a_(a), windowed_(a.window > 0 && a.window < a.most_keys) {
    attend_ = bind_attention(routines, attention(bias));
    needs = attend_->needs;
    const auto reserve = [&](int64_t count, size_t bytes) {
      const size_t start = needs.shared_scratch;
      needs.shared_scratch += round_up(count, 64) * bytes;
      return start;
    };
    lengths_ = reserve(a.batch, sizeof(int64_t));
    queries_ = reserve(a.pairs > 0 ? a.batch * a.tokens * a.heads * a.size : 0, sizeof(float));
    unpadded_ = reserve(a.first_prompt ? a.batch * a.tokens : 0, sizeof(bool));
    bands_ = reserve(windowed_ ? a.batch * band_length() : 0, sizeof(bool));
    for (size_t i = 0; i < caches_.size(); ++i) {
      const bool is_output = node.output(1 + i) != ValueId::None;
      caches_[i] = reserve(is_output ? 0 : a.cache_shape().elements(), sizeof(float));
    }
  }

  void run(const KernelArgs& args) const override {
    check_and_mask(args);
    const int64_t groups = a_.batch * a_.shared_heads;
    args.pool.parallel_ranges(2 * groups, grain_rows(a_.capacity * a_.size),
                              [&](int64_t i, int64_t end, int /*thread*/) {
                                for (; i < end; ++i) copy_past(args, i % 2, i / 2);
                              });
    args.pool.parallel_ranges(a_.batch * a_.tokens, grain_rows(a_.parts[kQuery].width),
                              [&](int64_t row, int64_t end, int /*thread*/) {
                                for (; row < end; ++row) place_token(args, row);
                              });

    std::array<Buffer, 3 + kMostMasks + 1> inputs = {
        a_.pairs > 0 ? Buffer{args.shared_scratch + queries_} : args.inputs[kQuery],
        Buffer{cache(args, 0)}, Buffer{cache(args, 1)}};
    size_t count = 3;
    if (args.inputs[kBias].data) inputs[count++] = args.inputs[kBias];
    if (a_.first_prompt) inputs[count++] = {args.shared_scratch + unpadded_};
    if (windowed_) inputs[count++] = {args.shared_scratch + bands_};
    inputs[count] = {args.shared_scratch + lengths_};
    KernelArgs prepared = args;
    prepared.inputs = inputs;
    attend_->run(prepared);
  }

 private:
  /// Each query's window is the one before it, moved by a key. So its mask is a run of one row.
  int64_t band_length() const { return a_.most_keys + a_.tokens; }

  Attention attention(const Shape& bias) const {
    const auto by_head = [&](int64_t item, int64_t head, int64_t row, int64_t offset = 0) {
      return HeadMatrices{{item, head}, row, 1, {a_.batch, a_.heads}, offset};
    };
    const auto in_rows = [&](int64_t width) { return by_head(a_.tokens * width, a_.size, width); };
    const int64_t width = a_.heads * a_.size, floats = a_.capacity * a_.size;
    const Shape strides{a_.shared_heads * floats, floats, 0};
    const Shape groups{a_.batch, a_.shared_heads, a_.heads / a_.shared_heads};
    Attention attention{
        .heads = a_.batch * a_.heads,
        .queries = a_.tokens,
        .keys = a_.most_keys,
        .key_size = a_.size,
        .value_size = a_.size,
        .scale = a_.cap > 0 ? a_.scale / a_.cap : a_.scale,
        .cap = a_.cap,
        .causal = true,
        .heads_per_length = a_.heads,
        .zeroed = ZeroedRows::WhollyMasked,
        .q = in_rows(a_.pairs > 0 ? width : a_.parts[kQuery].width),
        .k = {strides, 1, a_.size, groups},
        .v = {strides, a_.size, 1, groups},
        .out = in_rows(width),
    };
    const auto add_mask = [&](const HeadMatrices& matrices, const MaskRule& rule) {
      attention.masks[attention.mask_count++] = {matrices, rule};
    };
    if (!bias.empty()) {
      const Shape steps = broadcast_strides(bias, strides_of(bias), 4);
      add_mask(by_head(steps[0], steps[1], steps[2]), {});
    }
    const MaskRule hides{MaskRule::Kind::AddsChoice, 0, -kInfinity};
    if (a_.first_prompt) add_mask(by_head(a_.tokens, 0, 0), hides);
    if (windowed_) add_mask(by_head(band_length(), 0, -1, a_.tokens - 1), hides);
    return attention;
  }

  int64_t length(const KernelArgs& args, int64_t item) const {
    return a_.length(args.inputs[kLastKeys].as<int32_t>()[item]);
  }

  int64_t position(const KernelArgs& args, int64_t item, int64_t token) const {
    return a_.position(args.inputs[kPositions].as<int64_t>(), item, token, length(args, item));
  }

  float* cache(const KernelArgs& args, int64_t which) const {
    auto* output = args.outputs[1 + which].as<float>();
    return output ? output : scratch_as<float>(args.shared_scratch + caches_[which]);
  }

  /// Throws for a bad length or position, so that the parallel loops do not.
  void check_and_mask(const KernelArgs& args) const {
    for (int64_t item = 0; item < a_.batch; ++item) {
      const int64_t keys = length(args, item), past = a_.past(keys);
      scratch_as<int64_t>(args.shared_scratch + lengths_)[item] = past + a_.tokens;
      for (int64_t token = 0; token < a_.tokens; ++token) {
        if (a_.pairs > 0) position(args, item, token);
        if (a_.first_prompt)
          scratch_as<bool>(args.shared_scratch + unpadded_)[item * a_.tokens + token] =
              token < keys;
      }
      if (!windowed_) continue;
      bool* band = scratch_as<bool>(args.shared_scratch + bands_) + item * band_length();
      const int64_t hidden = std::max<int64_t>(past + a_.tokens - a_.window, 0);
      std::fill_n(band, hidden, false);
      std::fill_n(band + hidden, band_length() - hidden, true);
    }
  }

  /// Writes all of a group's keys or values but for the new ones.
  void copy_past(const KernelArgs& args, int64_t which, int64_t group) const {
    const int64_t past = a_.past(length(args, group / a_.shared_heads));
    float* to = cache(args, which) + group * a_.capacity * a_.size;
    if (past > 0) {
      const float* old = args.inputs[kPastKey + which].as<float>();
      routines_.copy({old + group * a_.past_capacity * a_.size, a_.size}, {past, a_.size},
                     {to, a_.size});
    }
    std::fill(to + (past + a_.tokens) * a_.size, to + a_.capacity * a_.size, 0.f);
  }

  void place_token(const KernelArgs& args, int64_t row) const {
    const int64_t item = row / a_.tokens, token = row % a_.tokens;
    const int64_t angles = a_.pairs > 0 ? position(args, item, token) * a_.pairs : 0;
    const auto place = [&](size_t which, int64_t heads, int64_t pairs, Rows<float> out) {
      const GroupedAttention::Part& part = a_.parts[which];
      const Rows<const float> in{
          args.inputs[part.input].as<float>() + row * part.width + part.column, a_.size};
      if (pairs > 0) {
        routines_.rotate({.in = in,
                          .cos = {args.inputs[kCos].as<float>() + angles},
                          .sin = {args.inputs[kSin].as<float>() + angles},
                          .out = out,
                          .rows = heads,
                          .pairs = pairs,
                          .interleaved = a_.interleaved,
                          .angle_per_pair = true});
      }
      routines_.copy(from(in, 0, 2 * pairs), {heads, a_.size - 2 * pairs}, from(out, 0, 2 * pairs));
    };
    if (a_.pairs > 0) {
      auto* queries = scratch_as<float>(args.shared_scratch + queries_);
      place(kQuery, a_.heads, a_.pairs, {queries + row * a_.heads * a_.size, a_.size});
    }
    const int64_t floats = a_.capacity * a_.size;
    const int64_t start =
        item * a_.shared_heads * floats + (a_.past(length(args, item)) + token) * a_.size;
    place(kKey, a_.shared_heads, a_.pairs, {cache(args, 0) + start, floats});
    place(kValue, a_.shared_heads, 0, {cache(args, 1) + start, floats});
  }

  const Routines& routines_;
  GroupedAttention a_;
  bool windowed_;
  std::unique_ptr<Kernel> attend_;
  // Places in the shared scratch.
  size_t lengths_ = 0, queries_ = 0, unpadded_ = 0, bands_ = 0;
  std::array<size_t, 2> caches_ = {};
};

}  // namespace

Offer offer_grouped_attention(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!is_grouped_attention(node) || node.output() == ValueId::None) return Declined{};
  if (node.input(kSinks) != ValueId::None || node.attributes.integer("smooth_softmax", 0) == 1)
    return Declined{"its softmax has a sink"};
  Claim claim = start_claim({id}, "grouped_attention");
  for (size_t i = 0; i < kInputCount; ++i) claim.inputs.push_back({node.input(i)});
  claim.outputs = {{node.output()}, {node.output(1)}, {node.output(2)}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    std::array<TensorInfo, kInputCount> infos;
    for (size_t i = 0; i < infos.size(); ++i) infos[i] = shapes.info(node.input(i));
    return std::make_unique<GroupedAttentionKernel>(
        routines_for(target), node, GroupedAttention({node, infos, {}}), infos[kBias].shape);
  };
  return claim;
}

}  // namespace octet::fp32
