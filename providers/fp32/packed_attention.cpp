// Attention over packed sequences: each head of each sequence is an attention of its own length.

#include <array>

#include "ops/params/packed_tokens.h"
#include "providers/fp32/attention.h"
#include "providers/fp32/offers.h"

namespace octet::fp32 {
namespace {

enum Input : size_t { kQ, kK, kV, kScale, kBias, kPlaces, kMask };

/// The lengths are data, so unlike other kernels this one binds, and allocates, during a run.
class PackedAttentionKernel final : public Kernel {
 public:
  PackedAttentionKernel(const Routines& routines, const Node& node, const ShapeTable& shapes)
      : routines_(routines),
        bias_(shapes[node.input(kBias)], 4, shapes[node.input(kMask)]),
        sequences_(shapes[node.input(kMask)][0]),
        length_(shapes[node.input(kMask)][1]),
        tokens_(shapes[node.input(kQ)][1]),
        heads_(shapes[node.input(kQ)][2]),
        key_size_(shapes[node.input(kQ)][3]),
        value_size_(shapes[node.input(kV)][3]),
        zeroes_nan_(node.attributes.integer("zeroes_nan") != 0) {
    const int64_t longest = std::min(length_, tokens_);
    const Shape gathered{bias_.query == 0 ? 1 : longest, longest, sizeof(float)};
    bias_bytes_ = round_up(gathered.elements(), kLine);
    needs.thread_scratch = bias_bytes_ + scratch_of(*bind_head(longest, 1, true));
    // As if the sequences were equally long.
    const Shape work{heads_, tokens_, divide_up(tokens_, sequences_), key_size_ + value_size_};
    needs.multiply_adds = work.elements();
  }

  void run(const KernelArgs& args) const override {
    const Places places(args.inputs[kPlaces].as<int64_t>(), tokens_);
    std::vector<Sequence> sequences;
    sequences.reserve(sequences_);
    size_t scratch = 0;
    for (int64_t b = 0; b < sequences_; ++b) {
      const Places own = places_in(places, b, length_);
      if (own.empty()) continue;
      Sequence& sequence = sequences.emplace_back(Sequence{own, own.data() - places.data()});
      sequence.bias = bias_to_add(args.inputs[kBias].as<float>() + b * bias_.sequence, own);
      sequence.head = bind_head(std::ssize(own), *args.inputs[kScale].as<float>(), sequence.bias);
      scratch = std::max(scratch, bias_bytes_ + scratch_of(*sequence.head));
    }
    // A shorter sequence may take a path that needs more than the longest does.
    Tensor spare;
    KernelArgs roomy = args;
    if (scratch > needs.thread_scratch) {
      spare = Tensor(DataType::UInt8, {args.pool.threads(), static_cast<int64_t>(scratch)});
      roomy.thread_scratch_base = static_cast<std::byte*>(spare.data());
      roomy.thread_scratch_stride = scratch;
    }
    const int64_t pieces = std::ssize(sequences) / 8 >= args.pool.threads() ? 1 : heads_;
    args.pool.parallel_for(std::ssize(sequences) * pieces, [&](int64_t task, int thread) {
      run_heads(args, sequences[task / pieces], piece(heads_, pieces, task % pieces),
                roomy.thread_scratch(thread));
    });
  }

 private:
  using Places = std::span<const int64_t>;
  static constexpr int64_t kLine = 64;

  struct Sequence {
    Places places;
    int64_t first_token;
    const float* bias = nullptr;
    std::unique_ptr<Kernel> head = nullptr;
  };

  static size_t shared_scratch_of(const Kernel& kernel) {
    return round_up(static_cast<int64_t>(kernel.needs.shared_scratch), kLine);
  }
  static size_t scratch_of(const Kernel& kernel) {
    return shared_scratch_of(kernel) +
           round_up(static_cast<int64_t>(kernel.needs.thread_scratch), kLine);
  }

  /// Null for the usual bias, which only hides the padding.
  const float* bias_to_add(const float* bias, Places places) const {
    const auto is_zero = [&](int64_t place) { return bias[place % length_ * bias_.key] == 0; };
    const bool none = bias_.heads == 1 && bias_.query == 0 && std::ranges::all_of(places, is_zero);
    return none ? nullptr : bias;
  }

  std::unique_ptr<Kernel> bind_head(int64_t tokens, float scale, bool biased) const {
    Attention attention;
    attention.queries = attention.keys = tokens;
    attention.key_size = key_size_;
    attention.value_size = value_size_;
    attention.scale = scale;
    attention.zeroed = zeroes_nan_ ? ZeroedRows::AnyNan : ZeroedRows::None;
    attention.q = {{}, heads_ * key_size_};
    attention.k = {{}, 1, heads_ * key_size_};
    attention.v = attention.out = {{}, heads_ * value_size_};
    attention.mask_count = biased ? 1 : 0;
    attention.masks[0].matrices.row_stride = bias_.query == 0 ? 0 : tokens;
    return bind_attention(routines_, attention);
  }

  void gather_bias(const float* bias, Places places, float* gathered) const {
    const int64_t start = places[0] / length_ * length_;
    for (const int64_t query : bias_.query == 0 ? places.first(1) : places) {
      const float* row = bias + (query - start) * bias_.query;
      for (const int64_t key : places) *gathered++ = row[(key - start) * bias_.key];
    }
  }

  void run_heads(const KernelArgs& args, const Sequence& sequence, Range heads,
                 std::byte* scratch) const {
    ThreadPool alone(1);
    float* bias = sequence.bias ? scratch_as<float>(scratch) : nullptr;
    std::byte* shared = scratch + bias_bytes_;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      if (bias && (head == heads.begin || bias_.heads > 1)) {
        gather_bias(sequence.bias + head * bias_.head, sequence.places, bias);
      }
      const auto part = [&](const Buffer& buffer, int64_t size) {
        return Buffer{buffer.as<float>() + (sequence.first_token * heads_ + head) * size};
      };
      const std::array inputs = {part(args.inputs[kQ], key_size_), part(args.inputs[kK], key_size_),
                                 part(args.inputs[kV], value_size_), Buffer{bias}};
      const std::array outputs = {part(args.outputs[0], value_size_)};
      sequence.head->run(
          {inputs, outputs, alone, shared, shared + shared_scratch_of(*sequence.head), 0});
    }
  }

  const Routines& routines_;
  BiasStrides bias_;
  int64_t sequences_, length_, tokens_, heads_, key_size_, value_size_;
  bool zeroes_nan_;
  size_t bias_bytes_ = 0;
};

}  // namespace

Offer offer_packed_attention(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (node.domain != kPackedDomain || node.op_type != "PackedAttention") {
    return Declined{"it is not an attention over packed tokens"};
  }
  Claim claim = start_claim({id}, "packed_attention");
  for (const ValueId input : node.inputs) claim.inputs.push_back({input});
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    return std::make_unique<PackedAttentionKernel>(routines_for(target), node, shapes);
  };
  return claim;
}

}  // namespace octet::fp32
