// Rows times a `ByteMatrix`, by the kernel that keeps the weights in registers.

#include <algorithm>

#include "providers/common/kernel_support.h"
#include "providers/int8/byte_matrix.h"
#include "providers/int8/staging.h"

namespace octet::int8 {
namespace {

/// With a dot product of bytes, more rows than this are faster as tiles in registers.
constexpr int64_t kMostRowsWithDotProduct = 8;
/// The rows that pass each block of weights. From 24 on, loading the block costs next to nothing.
constexpr int64_t kBandRows = 64;
/// The sums of a chunk of columns stay in the L1 cache until they are finished.
constexpr int64_t kChunkSums = 4096;
/// Keeps the rows of sums in different sets of that cache.
constexpr int64_t kSumsGap = 16;

class RowProduct final : public Product {
 public:
  explicit RowProduct(const ProductSpec& spec)
      : kernels_(spec.kernels),
        matrix_(*spec.matrix),
        rows_(spec.shape.output_pixels()),
        depth_(spec.shape.depth()),
        columns_(spec.shape.output_channels),
        has_zero_points_(!spec.filter.zero_points.empty()),
        bands_(divide_up(rows_, kBandRows)),
        band_rows_(divide_up(rows_, bands_)),
        // The epilogue is fastest on four vectors.
        unit_(4 * kernels_.lanes),
        units_(divide_up(columns_, unit_)) {
    // A few rows take as long as 16, waiting for the weights.
    const int threads =
        useful_threads(spec.context, std::max<int64_t>(rows_, 16) * depth_ * columns_);
    parallel_ = threads > 1;
    const int64_t most_units = divide_up(kChunkSums, band_rows_ * unit_);
    chunks_ = std::min(round_up(divide_up(units_, most_units), threads), units_);
    sums_stride_ = divide_up(units_, chunks_) * unit_ + kSumsGap;
  }

  std::string name() const override { return "gemm_rows"; }

  size_t thread_scratch() const override {
    return staged_offset() + staged_bytes() * (matrix_.widens ? 3 : 1);
  }

  void run(const ProductRun& run) const override {
    StagedBands staged(run.args.pool.threads());
    run_tasks(run.args.pool, parallel_, bands_ * chunks_, [&](int64_t index, int thread) {
      const int64_t band = index / chunks_;
      const Range rows = piece(rows_, bands_, band);
      auto* sums = scratch_as<int32_t>(run.args.thread_scratch(thread));
      auto* bytes = scratch_as<uint8_t>(run.args.thread_scratch(thread)) + staged_offset();
      const StagedRows input{rows.size(), bytes, matrix_.widens ? bytes + staged_bytes() : nullptr,
                             has_zero_points_ ? sums + band_rows_ * sums_stride_ : nullptr};
      if (staged.advance(thread, band))
        kernels_.stage_rows(from(run.input, rows.begin), input, depth_);
      const Range units = piece(units_, chunks_, index - band * chunks_);
      const int64_t column = units.begin * unit_;
      const int64_t columns = std::min(units.end * unit_, columns_) - column;
      multiply(run.destination, {rows.begin, column, {input.rows, columns}}, input, sums);
    });
  }

 private:
  // Scratch holds a chunk's sums, the rows' totals, and the rows as bytes and as words.
  int64_t staged_offset() const {
    return (band_rows_ * sums_stride_ + kBandRows) * int64_t{sizeof(int32_t)};
  }
  int64_t staged_bytes() const { return band_rows_ * round_up(depth_, kBlockDepth); }

  void multiply(const Destination& destination, const Block& block, const StagedRows& input,
                int32_t* sums) const {
    const int64_t steps = divide_up(depth_, 4);
    const auto* weights = static_cast<const int8_t*>(matrix_.panels.data());
    RowProductArgs args{input,
                        {weights + block.channel * steps * 4, steps, block.extent.columns},
                        nullptr,
                        nullptr,
                        destination.epilogue.bias.data() + block.channel,
                        {sums, sums_stride_}};
    if (!matrix_.kinds.empty()) {
      args.kinds = matrix_.kinds.data() +
                   block.channel / kernels_.gemm.panel * divide_up(depth_, kBlockDepth);
      args.centers = matrix_.centers.data() + block.channel;
    }
    kernels_.multiply_matrix(args);
    destination.finish(block, readable(args.sums), {input.totals, 1});
    destination.finish_bytes(block);
  }

  const Kernels& kernels_;
  const ByteMatrix& matrix_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  bool has_zero_points_;
  int64_t bands_;
  int64_t band_rows_;  ///< At most.
  int64_t unit_;       ///< Chunks are cut at multiples of so many columns, which are whole panels.
  int64_t units_;
  int64_t chunks_ = 1;
  int64_t sums_stride_ = 0;
  bool parallel_ = false;
};

}  // namespace

std::unique_ptr<Product> make_row_product(const ProductSpec& spec) {
  const bool tiled =
      spec.kernels.gemm.depth == 4 && spec.shape.output_pixels() > kMostRowsWithDotProduct;
  return spec.matrix && !tiled ? std::make_unique<RowProduct>(spec) : nullptr;
}

}  // namespace octet::int8
