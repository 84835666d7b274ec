#include "providers/int8/attention.h"

#include <numeric>

#include "providers/int8/panels.h"
#include "providers/movement/strided_copy.h"

namespace octet::int8 {
namespace {

constexpr int64_t kBand = kFinishRows;

int64_t element_bytes(const Epilogue& epilogue) {
  return epilogue.scalars.type == ResultType::Byte ? 1 : sizeof(float);
}

/// Hands out the parts of a thread's scratch, as offsets.
struct ScratchPlan {
  int64_t size = kFinishBytes;

  int64_t take(int64_t bytes) { return std::exchange(size, size + round_up(bytes, kAlignment)); }
};

/// Bands of rows times one head's matrix, which is packed once for them all.
class HeadProduct {
 public:
  HeadProduct(const Kernels& kernels, const Epilogue& epilogue, Extent matrix, int32_t row_zero,
              int32_t matrix_zero, ScratchPlan& plan)
      : kernels_(kernels),
        epilogue_(epilogue),
        depth_(matrix.rows),
        columns_(matrix.columns),
        row_zero_(row_zero),
        matrix_zero_(matrix_zero - 128),
        words_(kernels.gemm.depth == 2),
        row_bytes_(round_up(depth_ * (words_ ? 2 : 1), 4)),
        run_{0, static_cast<int32_t>(row_bytes_)},
        weights_(plan.take(row_bytes_ * round_up(columns_, kernels.gemm.panel))),
        biases_(plan.take((columns_ + kChannelPadding) * sizeof(int32_t))),
        ones_(plan.take(row_bytes_ * kernels.lanes)),
        row_sums_(plan.take(kBand * kAlignment)),
        spare_(plan.take(row_bytes_ * kChannelPadding)) {
    std::iota(origins_.begin(), origins_.end(), 0);
  }

  void pack(const uint8_t* matrix, const HeadMatrices& strides, std::byte* scratch) const {
    static constexpr uint8_t kOne = 1;
    if (matrix_zero_ != 0) kernels_.pack({{&kOne, 0}, 0, {depth_, 1}, scratch + ones_, nullptr});
    for (int64_t column = 0; column < columns_; column += kernels_.gemm.panel) {
      const int64_t count = std::min<int64_t>(kernels_.gemm.panel, columns_ - column);
      Rows<const uint8_t> rows{matrix + column * strides.column_stride, strides.row_stride};
      if (strides.column_stride != 1) {
        auto* spare = scratch_as<uint8_t>(scratch + spare_);
        portable_mover(1).transpose({rows.data, strides.column_stride}, {count, depth_},
                                    {spare, kChannelPadding});
        rows = {spare, kChannelPadding};
      }
      int32_t* bias = scratch_as<int32_t>(scratch + biases_) + column;
      kernels_.pack({rows, 128, {depth_, count}, scratch + weights_ + column * row_bytes_, bias});
      for (int i = 0; i < kernels_.gemm.panel; ++i) {
        bias[i] =
            static_cast<int32_t>(epilogue_.bias[0] - row_zero_ * (bias[i] - depth_ * matrix_zero_));
      }
    }
  }

  /// For at most `kBand` rows.
  void multiply(Rows<const uint8_t> in, int64_t rows, Rows<const void> residual, Rows<void> out,
                std::byte* scratch) const {
    GemmArgs gemm = input_of(in, rows, scratch);
    const int64_t residual_bytes = epilogue_.residual == Epilogue::Residual::Float ? 4 : 1;
    const Destination whole{kernels_, epilogue_, out, residual, epilogue_.multipliers.data()};
    for (int64_t column = 0; column < columns_; column += kernels_.gemm.panel) {
      gemm.columns = static_cast<int>(std::min<int64_t>(kernels_.gemm.panel, columns_ - column));
      gemm.weights = scratch + weights_ + column * row_bytes_;
      gemm.bias = scratch_as<int32_t>(scratch + biases_) + column;
      Destination part = whole;
      part.output.data = static_cast<std::byte*>(out.data) + column * element_bytes(epilogue_);
      if (residual.data)
        part.residual.data = static_cast<const std::byte*>(residual.data) + column * residual_bytes;
      multiply_and_finish(gemm, part, 0, 0, nullptr, scratch);
    }
    whole.finish_bytes({0, 0, {rows, columns_}});
  }

 private:
  /// What lies past a staged row's end meets weights of zero.
  GemmArgs input_of(Rows<const uint8_t> in, int64_t rows, std::byte* scratch) const {
    if (row_bytes_ != depth_) {
      std::byte* staged = scratch + spare_;
      if (words_) {
        kernels_.widen({rows, depth_}, in, {scratch_as<int16_t>(staged), row_bytes_ / 2});
      } else {
        kernels_.map({rows, depth_}, in, {scratch_as<uint8_t>(staged), row_bytes_}, nullptr);
      }
      in = {scratch_as<uint8_t>(staged), row_bytes_};
    }
    GemmArgs gemm{};
    gemm.input = in.data;
    gemm.pixel_bytes = in.stride;
    gemm.origins = origins_.data();
    gemm.rows = rows;
    gemm.runs = &run_;
    gemm.run_count = 1;
    if (matrix_zero_ != 0) {
      auto* sums = scratch_as<int32_t>(scratch + row_sums_);
      sum_inputs(kernels_, gemm, scratch + ones_, sums);
      for (int64_t row = 0; row < rows; ++row) sums[row * kernels_.lanes] *= -matrix_zero_;
      gemm.row_bias = sums;
    }
    return gemm;
  }

  const Kernels& kernels_;
  const Epilogue& epilogue_;
  int64_t depth_, columns_;
  int32_t row_zero_, matrix_zero_;
  bool words_;
  int64_t row_bytes_;
  DepthRun run_;
  int64_t weights_, biases_, ones_, row_sums_, spare_;
  std::array<int32_t, kBand> origins_ = {};
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Target& target, const AttentionStages& stages, const AttentionShapes& a,
                  ScratchPlan plan)
      : kernels_(kernels_for(target.isa())),
        stages_(stages),
        a_(a),
        score_(kernels_, stages.scores, {a.key_size, a.keys}, stages.q_zero_point,
               stages.k_zero_point, plan),
        mix_(kernels_, stages.result, {a.keys, a.value_size}, stages.weight_zero_point,
             stages.v_zero_point, plan),
        stride_(round_up(a.keys, 4 * kernels_.lanes)),
        scores_(plan.take(kBand * stride_ * sizeof(float))),
        weights_(plan.take(kBand * stride_)),
        bands_(divide_up(a.queries, kBand)) {
    needs.thread_scratch = plan.size;
    needs.multiply_adds = Shape{a.heads, a.queries, a.keys, a.key_size + a.value_size}.elements();
    const int threads = useful_threads(target, needs.multiply_adds);
    parallel_ = threads > 1;
    // Threads share a head, and so each pack it, only when heads are few.
    pieces_ = parallel_ ? std::min(bands_, divide_up(2 * int64_t{threads}, a.heads)) : 1;
  }

  void run(const KernelArgs& args) const override {
    run_tasks(args.pool, parallel_, a_.heads * pieces_, [&](int64_t task, int thread) {
      std::byte* scratch = args.thread_scratch(thread);
      const int64_t head = task / pieces_;
      score_.pack(args.inputs[1].as<uint8_t>() + a_.k.start(head), a_.k, scratch);
      mix_.pack(args.inputs[2].as<uint8_t>() + a_.v.start(head), a_.v, scratch);
      const Range bands = piece(bands_, pieces_, task % pieces_);
      for (int64_t band = bands.begin; band < bands.end; ++band)
        run_band(args, head, piece(a_.queries, bands_, band), scratch);
    });
  }

 private:
  void run_band(const KernelArgs& args, int64_t head, Range queries, std::byte* scratch) const {
    const auto corner = [&](const Buffer& buffer, const HeadMatrices& matrices, int64_t bytes) {
      return buffer.as<uint8_t>() +
             (matrices.start(head) + queries.begin * matrices.row_stride) * bytes;
    };
    const Extent extent{queries.size(), a_.keys};
    Rows<const void> mask;
    if (args.inputs[3].data) {
      const bool floats = stages_.scores.residual == Epilogue::Residual::Float;
      mask = {corner(args.inputs[3], a_.mask, floats ? 4 : 1), a_.mask.row_stride};
    }
    const bool rounds = stages_.scores.scalars.type == ResultType::Byte;
    score_.multiply({corner(args.inputs[0], a_.q, 1), a_.q.row_stride}, extent.rows, mask,
                    {scratch + (rounds ? weights_ : scores_), stride_}, scratch);
    const Rows<uint8_t> weights{scratch_as<uint8_t>(scratch + weights_), stride_};
    const Rows<float> scores{scratch_as<float>(scratch + scores_), stride_};
    if (rounds) {
      look_up(stages_.before_softmax, extent, weights);
      kernels_.dequantize(extent.rows * stride_, weights.data, scores.data,
                          {stages_.softmax.scale, {}});
    }
    kernels_.softmax_of_floats(extent, scores, weights, stages_.softmax);
    look_up(stages_.after_softmax, extent, weights);
    mix_.multiply(
        readable(weights), extent.rows, {},
        {corner(args.outputs[0], a_.out, element_bytes(stages_.result)), a_.out.row_stride},
        scratch);
  }

  void look_up(const Table& table, Extent extent, Rows<uint8_t> bytes) const {
    if (table) kernels_.map(extent, readable(bytes), bytes, &*table);
  }

  const Kernels& kernels_;
  const AttentionStages& stages_;
  AttentionShapes a_;
  HeadProduct score_;
  HeadProduct mix_;
  int64_t stride_;
  int64_t scores_, weights_;
  int64_t bands_;
  int64_t pieces_ = 1;
  bool parallel_ = false;
};

}  // namespace

std::unique_ptr<Kernel> bind_attention(const Target& target, const AttentionStages& stages,
                                       const AttentionShapes& shapes) {
  return std::make_unique<AttentionKernel>(target, stages, shapes, ScratchPlan{});
}

}  // namespace octet::int8
