#include "providers/fp32/attention.h"

#include <cmath>

#include "providers/fp32/strided_view.h"

namespace octet::fp32 {
namespace {

/// A multiple of every tile's rows.
constexpr int64_t kQueriesPerBlock = 48;

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Routines& routines, const Attention& attention)
      : routines_(routines),
        a_(attention),
        key_panels_(routines, a_.key_size, a_.keys),
        value_panels_(routines, a_.keys, a_.value_size),
        score_stride_(round_up(a_.keys, routines.lanes)),
        blocks_(divide_up(a_.queries, kQueriesPerBlock)) {}

  size_t scratch_bytes() const {
    return (packed_floats() + std::min(a_.queries, kQueriesPerBlock) * score_stride_) *
           sizeof(float);
  }

  void run(const KernelArgs& args) const override {
    // Threads share a head, and so each pack it, only when heads are few.
    const int64_t heads = a_.heads.elements();
    const int64_t unit = heads / 4 >= args.pool.threads() ? blocks_ : 1;
    const int64_t grain = divide_up(kLeastTaskWork, a_.queries / blocks_ * unit * packed_floats());
    const auto run_units = [&](int64_t begin, int64_t end, int thread) {
      auto* scratch = scratch_as<float>(args.thread_scratch(thread));
      for (int64_t task = begin * unit; task < end * unit; ++task) {
        if (task == begin * unit || task % blocks_ == 0) pack(args, task / blocks_, scratch);
        run_block(args, task / blocks_, piece(a_.queries, blocks_, task % blocks_), scratch);
      }
    };
    args.pool.parallel_ranges(heads * blocks_ / unit, grain, run_units);
  }

 private:
  int64_t packed_floats() const { return key_panels_.size() + value_panels_.size(); }

  int64_t start_of(const HeadMatrices& matrices, int64_t head, int64_t row = 0) const {
    return offset_of(head, a_.heads, matrices.head_strides) + row * matrices.row_stride;
  }

  void pack(const KernelArgs& args, int64_t head, float* packed) const {
    const auto view = [&](const Buffer& buffer, const HeadMatrices& matrices) {
      return MatrixView{buffer.as<float>() + start_of(matrices, head), matrices.row_stride,
                        matrices.column_stride};
    };
    pack_matrix(routines_, view(args.inputs[1], a_.k), key_panels_, packed);
    if (a_.scale != 1) {
      routines_.activate({.scale = a_.scale}, {packed}, {1, key_panels_.size()}, {packed});
    }
    pack_matrix(routines_, view(args.inputs[2], a_.v), value_panels_, packed + key_panels_.size());
  }

  void multiply_rows(Rows<float> in, int64_t count, const Panels& panels, const float* weights,
                     Rows<float> addend, Rows<float> out) const {
    const float* rows[kQueriesPerBlock];
    for (int64_t r = 0; r < count; ++r) rows[r] = from(in, r).data;
    const Product product{.rows = rows,
                          .row_count = count,
                          .runs = whole_row(panels.depth()),
                          .weights = weights,
                          .finish = {readable(addend)},
                          .out = out};
    multiply(routines_, product, panels, {0, panels.count()});
  }

  /// Applies the masks that are not sums to the scores of one query.
  void hide_keys(const KernelArgs& args, int64_t head, int64_t query, float* scores) const {
    if (a_.boolean_mask) {
      const uint8_t* visible = args.inputs[3].as<uint8_t>() + start_of(a_.mask, head, query);
      const float hidden = -kInfinity;
      routines_.choose({visible}, {scores}, {&hidden, 0, true}, {1, a_.keys}, {scores});
    }
    if (a_.causal && query < a_.keys) std::fill(scores + query + 1, scores + a_.keys, -kInfinity);
  }

  void run_block(const KernelArgs& args, int64_t head, Range queries, float* packed) const {
    const auto rows = [&](const Buffer& buffer, const HeadMatrices& matrices) {
      return Rows<float>{buffer.as<float>() + start_of(matrices, head, queries.begin),
                         matrices.row_stride};
    };
    const int64_t count = queries.size();
    const Rows<float> scores{packed + packed_floats(), score_stride_};
    const bool adds_mask = args.inputs[3].data && !a_.boolean_mask;
    multiply_rows(rows(args.inputs[0], a_.q), count, key_panels_, packed,
                  adds_mask ? rows(args.inputs[3], a_.mask) : Rows<float>{}, scores);
    bool masked[kQueriesPerBlock];
    for (int64_t r = 0; r < count; ++r) {
      float* row = scores.data + r * scores.stride;
      hide_keys(args, head, queries.begin + r, row);
      masked[r] = a_.zeroed == ZeroedRows::WhollyMasked &&
                  std::all_of(row, row + a_.keys, [](float score) { return score == -kInfinity; });
    }
    routines_.softmax_rows(readable(scores), {count, a_.keys}, false, scores);
    for (int64_t r = 0; r < count; ++r) {
      // One NaN reaches the whole row, through the sum.
      float* row = scores.data + r * scores.stride;
      if (masked[r] || (a_.zeroed == ZeroedRows::AnyNan && std::isnan(row[0]))) {
        std::fill_n(row, a_.keys, 0.f);
      }
    }
    multiply_rows(scores, count, value_panels_, packed + key_panels_.size(), {},
                  rows(args.outputs[0], a_.out));
  }

  const Routines& routines_;
  Attention a_;
  Panels key_panels_;
  Panels value_panels_;
  int64_t score_stride_;
  int64_t blocks_;
};

}  // namespace

std::unique_ptr<Kernel> bind_attention(const Routines& routines, const Attention& attention) {
  auto kernel = std::make_unique<AttentionKernel>(routines, attention);
  const Shape work{attention.heads.elements(), attention.queries, attention.keys,
                   attention.key_size + attention.value_size};
  kernel->needs = {0, kernel->scratch_bytes(), work.elements()};
  return kernel;
}

}  // namespace octet::fp32
