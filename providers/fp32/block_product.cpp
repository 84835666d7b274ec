#include "providers/fp32/block_product.h"

#include "ops/common/indices.h"
#include "providers/common/block_jobs.h"
#include "providers/fp32/product.h"

namespace octet::fp32 {
namespace {

/// A band of rows stays in the second-level cache while the weights pass, and is long enough that
/// taking them apart costs a few percent at most.
constexpr int64_t kBandBytes = 256 << 10;
constexpr int64_t kLeastBandRows = 48;
constexpr int64_t kMostBandRows = 192;
/// Whole tiles on every instruction set.
constexpr int64_t kRowUnit = 12;
/// The depth that is widened at a time, so that it stays in the nearest cache.
constexpr int64_t kWidenedDepth = 256;
/// Up to this many rows, widening the weights for each beats storing them.
constexpr int64_t kMostSeparateRows = 2;
/// The results that are finished at a time, while they are in the cache.
constexpr int64_t kFinishedFloats = 8 << 10;

std::optional<StoredBlocks> stored_blocks(const ClaimContext& context, ValueId matrix) {
  const NodeId id = context.uses().producer(matrix);
  if (id == NodeId::None || !unpacks_blocks(context.graph()[id])) return std::nullopt;
  const Tensor* panels = context.graph().constant(context.graph()[id].input(0));
  if (!panels) return std::nullopt;
  return StoredBlocks{BlockLayout::of(context.graph()[id]), *panels};
}

/// The kernels that have the routines' vector length and rounding.
const FloatBlockKernels& float_kernels([[maybe_unused]] const Routines& routines) {
#ifdef __x86_64__
  if (&routines == &kAvx512Routines) return kAvx512FloatBlocks;
  if (&routines == &kAvx2Routines) return kAvx2FloatBlocks;
  if (&routines == &kFusedPortableRoutines) return kFusedPortableFloatBlocks;
#endif
  return kPortableFloatBlocks;
}

class BlockKernel final : public Kernel {
 public:
  BlockKernel(const Target& target, const StoredBlocks& weights, int64_t rows,
              const Epilogue& epilogue, std::optional<int64_t> c_stride)
      : routines_(routines_for(target)),
        floats_(float_kernels(routines_)),
        integers_(weights.multiplies_integers() ? &integer_block_kernels(target.isa()) : nullptr),
        weights_(weights.layout.view(weights.panels.data())),
        epilogue_(epilogue),
        c_stride_(c_stride),
        rows_(rows),
        columns_(weights.layout.columns),
        strips_(divide_up(columns_, kStripColumns)),
        rounded_bytes_(weights_.blocks * (kRoundedHeaderBytes + 2 * weights_.block)) {
    const int64_t row_bytes = integers_ ? weights_.depth : kWidenedDepth * int64_t{sizeof(float)};
    bands_ = divide_up(rows, std::clamp(kBandBytes / row_bytes, kLeastBandRows, kMostBandRows));
    needs.multiply_adds = rows * columns_ * weights_.depth;
    // Reading the weights takes as long as a few rows.
    const int64_t worth = (rows + 2) * columns_ * weights_.depth / kLeastTaskWork;
    const int64_t threads = std::clamp<int64_t>(worth, 1, target.threads());
    const int64_t tasks = threads > 1 && rows >= kRowUnit ? 4 * threads : threads;
    pieces_ = std::min(strips_, round_up(divide_up(tasks, bands_), threads));
    if (integers_) {
      needs.shared_scratch = rows * rounded_bytes_;
      needs.thread_scratch = kStripColumns * rounded_bytes_;
    } else {
      needs.thread_scratch = kWidenedDepth * routines_.panel_width * sizeof(float);
    }
  }

  void run(const KernelArgs& args) const override {
    if (integers_) round_input(args);
    args.pool.parallel_for(bands_ * pieces_, [&](int64_t task, int thread) {
      const Range units = piece(divide_up(rows_, kRowUnit), bands_, task / pieces_);
      const Range rows{units.begin * kRowUnit, std::min(units.end * kRowUnit, rows_)};
      const Range strips = piece(strips_, pieces_, task % pieces_);
      const int64_t end = std::min(strips.end * kStripColumns, columns_);
      const int64_t most = round_up(kFinishedFloats / rows.size(), kStripColumns);
      for (int64_t column = strips.begin * kStripColumns; column < end; column += most)
        multiply(args, rows, {column, std::min(column + most, end)}, args.thread_scratch(thread));
    });
  }

 private:
  void round_input(const KernelArgs& args) const {
    args.pool.parallel_ranges(
        rows_, grain_rows(weights_.depth), [&](int64_t begin, int64_t end, int) {
          for (int64_t row = begin; row < end; ++row) {
            integers_->round_row(weights_, args.inputs[0].as<float>() + row * weights_.depth,
                                 scratch_as<uint8_t>(args.shared_scratch) + row * rounded_bytes_);
          }
        });
  }

  void multiply(const KernelArgs& args, Range rows, Range columns, std::byte* scratch) const {
    BlockPanels weights = weights_;
    weights.data += columns.begin / kPanelColumns * weights.panel_bytes;
    const auto part = [&](auto matrix) { return from(matrix, rows.begin, columns.begin); };
    const Extent extent{rows.size(), columns.size()};
    const auto start = part(c_stride_ ? Rows<const float>{args.inputs[1].as<float>(), *c_stride_}
                                      : Rows<const float>{epilogue_.bias()});
    const auto out = part(Rows<float>{args.outputs[0].as<float>(), columns_});
    if (integers_) {
      const Rows<const uint8_t> in{scratch_as<uint8_t>(args.shared_scratch), rounded_bytes_};
      integers_->multiply({weights, from(in, rows.begin), extent, start, out}, scratch);
    } else {
      const Rows<const float> in{args.inputs[0].as<float>(), weights.depth};
      multiply_floats({weights, from(in, rows.begin), extent, start, out},
                      scratch_as<float>(scratch));
    }
    apply_finish(routines_, part(epilogue_.finish(args)), extent, out);
  }

  void multiply_floats(const BlockProduct<float>& job, float* widened) const {
    if (job.extent.rows <= kMostSeparateRows) {
      for (int64_t r = 0; r < job.extent.rows; ++r) {
        floats_.multiply_row({job.weights, from(job.in, r), Extent{1, job.extent.columns},
                              from(job.start, r), from(job.out, r)});
      }
      return;
    }
    const float* rows[kMostBandRows + kRowUnit];
    for (int64_t r = 0; r < job.extent.rows; ++r) rows[r] = from(job.in, r).data;
    for (int64_t first = 0; first < weights_.depth; first += kWidenedDepth) {
      const int64_t end = std::min(first + kWidenedDepth, weights_.depth);
      for (int64_t column = 0; column < job.extent.columns; column += routines_.panel_width) {
        const int64_t columns = std::min(routines_.panel_width, job.extent.columns - column);
        floats_.widen(job.weights, first, end, column, round_up(columns, routines_.lanes), widened);
        const Rows<float> out = from(job.out, 0, column);
        routines_.multiply({.rows = rows,
                            .row_offset = first,
                            .runs = whole_row(end - first),
                            .weights = widened,
                            .extent = {job.extent.rows, columns},
                            .start = first == 0 ? from(job.start, 0, column) : readable(out),
                            .out = out});
      }
    }
  }

  const Routines& routines_;
  const FloatBlockKernels& floats_;
  const IntegerBlockKernels* integers_;  ///< Null unless the input is rounded.
  BlockPanels weights_;
  const Epilogue& epilogue_;
  std::optional<int64_t> c_stride_;
  int64_t rows_;
  int64_t columns_;
  int64_t strips_;
  int64_t rounded_bytes_;  ///< Of a row.
  int64_t bands_ = 1;
  int64_t pieces_ = 1;  ///< Of the strips.
};

}  // namespace

bool StoredBlocks::multiplies_integers() const {
  return layout.rounds_input && layout.coding <= Coding::PackedZeros &&
         layout.block <= kLongestRoundedBlock;
}

std::optional<StoredBlocks> product_blocks(const ClaimContext& context, const Node& node) {
  const std::optional<StoredBlocks> blocks = stored_blocks(context, node.input(1));
  const bool transposed = node.is("Gemm") && node.attributes.integer("transB", 0) != 0;
  return blocks && reads_blocks_as_given(node) && blocks->layout.transposed == transposed
             ? blocks
             : std::nullopt;
}

std::unique_ptr<Kernel> make_block_product(const Target& target, const StoredBlocks& weights,
                                           int64_t rows, const Epilogue& epilogue,
                                           std::optional<int64_t> c_stride) {
  return std::make_unique<BlockKernel>(target, weights, rows, epilogue, c_stride);
}

Offer offer_block_gather(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<StoredBlocks> table = stored_blocks(context, node.input(0));
  if (!table || !table->layout.transposed || node.attributes.integer("axis", 0) != 0)
    return Declined{"it does not take rows of a block-quantized table"};
  Claim claim = start_claim({id}, "block_gather");
  claim.inputs = {{node.input(1)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node, table = *table](const ShapeTable& shapes, Target& /*target*/) {
    return make_kernel([panels = table.layout.view(table.panels.data()),
                        rows = table.layout.columns, type = shapes.type(node.input(1)),
                        count = shapes[node.input(1)].elements()](const KernelArgs& args) {
      const Tensor indices = Tensor::view(type, {count}, args.inputs[0].data);
      for (int64_t i = 0; i < count; ++i) {
        unpack_column(panels, checked_index(indices, i, rows),
                      args.outputs[0].as<float>() + i * panels.depth, 1);
      }
    });
  };
  return claim;
}

}  // namespace octet::fp32
