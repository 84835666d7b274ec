#include "providers/fp32/attention.h"

#include <numeric>

#include "providers/fp32/product.h"

namespace octet::fp32 {
namespace {

/// How many neighbouring heads read the same matrix.
int64_t repeats(const HeadMatrices& matrices) {
  return !matrices.heads.empty() && matrices.head_strides.back() == 0 ? matrices.heads.back() : 1;
}

/// How many heads go through their keys and values together.
int64_t group_of(const Attention& attention) {
  constexpr int64_t kLargest = 16;
  const int64_t sharing = std::gcd(repeats(attention.k), repeats(attention.v));
  int64_t group = std::min(sharing, kLargest);
  while (sharing % group != 0) --group;
  return group;
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Routines& routines, const Attention& attention)
      : routines_(routines), a_(attention), group_(group_of(attention)) {
    const int64_t size = a_.key_size + a_.value_size;
    const int64_t rows = round_up(std::min(group_ * a_.queries, kMostQueries), kWidestStrip);
    needs.thread_scratch =
        (rows * (size + 10) + kKeyChunk * (size + 3 * kWidestStrip + 8)) * sizeof(float);
    needs.multiply_adds = Shape{a_.heads, a_.queries, a_.keys, size}.elements();
  }

  void run(const KernelArgs& args) const override {
    const int64_t groups = a_.heads / group_;
    int64_t block = kMostQueries / group_;
    // Threads share a head only when heads are few.
    while (block * group_ > kWidestStrip && args.pool.threads() > 1 &&
           groups * divide_up(a_.queries, block) < 4 * int64_t{args.pool.threads()}) {
      block /= 2;
    }
    const int64_t blocks = divide_up(a_.queries, block);
    // Reading a key takes as long as using it for several queries.
    const int64_t work =
        (std::min(block, a_.queries) * group_ + 4) * a_.keys * (a_.key_size + a_.value_size);
    const auto run_tasks = [&](int64_t begin, int64_t end, int thread) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % blocks * block;
        run_block(args, task / blocks * group_, {first, std::min(first + block, a_.queries)},
                  scratch_as<float>(args.thread_scratch(thread)));
      }
    };
    args.pool.parallel_ranges(groups * blocks, divide_up(kLeastTaskWork, work), run_tasks);
  }

 private:
  /// Describes one head's queries, in every `group_`-th place.
  void list_queries(const KernelArgs& args, int64_t head, Range range, Query* queries) const {
    int64_t keys = a_.keys, first_position = a_.first_position;
    if (a_.heads_per_length > 0) {
      const int64_t length =
          args.inputs[3 + a_.mask_count].as<int64_t>()[head / a_.heads_per_length];
      keys = std::clamp<int64_t>(length, 0, keys);
      first_position = std::max<int64_t>(length, 0) - a_.queries;
    }
    const float* in = args.inputs[0].as<float>() + a_.q.start(head);
    float* out = args.outputs[0].as<float>() + a_.out.start(head);
    for (int64_t i = range.begin; i < range.end; ++i) {
      Query& query = queries[(i - range.begin) * group_];
      query.in = in + i * a_.q.row_stride;
      query.out = out + i * a_.out.row_stride;
      query.keys = a_.causal ? std::clamp<int64_t>(first_position + i + 1, 0, keys) : keys;
    }
    for (int m = 0; m < a_.mask_count; ++m) {
      const auto& [matrices, rule] = a_.masks[m];
      const int64_t bytes = rule.kind == MaskRule::Kind::AddsFloat ? sizeof(float) : 1;
      const std::byte* mask = args.inputs[3 + m].as<std::byte>() + matrices.start(head) * bytes;
      for (int64_t i = range.begin; i < range.end; ++i)
        queries[(i - range.begin) * group_].masks[m] = mask + i * matrices.row_stride * bytes;
    }
  }

  void run_block(const KernelArgs& args, int64_t head, Range range, float* scratch) const {
    Query queries[kMostQueries];
    for (int64_t member = 0; member < group_; ++member)
      list_queries(args, head + member, range, queries + member);
    AttentionJob job{
        .queries = queries,
        .count = range.size() * group_,
        .keys = {args.inputs[1].as<float>() + a_.k.start(head), a_.key_size, a_.k.column_stride,
                 a_.k.row_stride},
        .values = {args.inputs[2].as<float>() + a_.v.start(head), a_.value_size, a_.v.row_stride,
                   a_.v.column_stride},
        .scale = a_.scale,
        .cap = a_.cap,
        .mask_count = a_.mask_count,
        .zeroed = a_.zeroed,
        .scratch = scratch,
    };
    for (int m = 0; m < a_.mask_count; ++m) job.masks[m] = a_.masks[m].rule;
    routines_.attend(job);
  }

  const Routines& routines_;
  Attention a_;
  int64_t group_;
};

}  // namespace

std::unique_ptr<Kernel> bind_attention(const Routines& routines, const Attention& attention) {
  return std::make_unique<AttentionKernel>(routines, attention);
}

}  // namespace octet::fp32
