// A product of two run-time matrices. Each thread packs one panel of the second at a time, and
// runs every row of the first past it while it is in the cache.

#include <algorithm>
#include <numeric>

#include "providers/int8/matmul.h"
#include "providers/int8/panels.h"
#include "providers/int8/staging.h"
#include "providers/int8/tables.h"
#include "providers/movement/strided_copy.h"
#include "runtime/aligned.h"

namespace octet::int8 {
namespace {

/// Rows of the first matrix that stay in the L2 cache beside a panel.
constexpr int64_t kBandBytes = 640 << 10;
/// Likewise for the output, which a panel crosses a cache line at a time; but each band packs the
/// second matrix again, which takes this many rows to repay.
constexpr int64_t kOutputBandBytes = 256 << 10;
constexpr int64_t kLeastBandRows = 144;
/// A second matrix up to this size is likely to be in the L2 cache already.
constexpr int64_t kCachedBytes = 256 << 10;

/// For each matrix of `output`, which matrix of `operand` broadcasting pairs it with.
std::vector<int64_t> matrix_indices(const Shape& operand, const Shape& output) {
  std::vector<int64_t> indices = {0};
  const size_t missing = output.size() - operand.size();
  for (size_t axis = 0; axis + 2 < output.size(); ++axis) {
    const int64_t size = axis < missing ? 1 : operand[axis - missing];
    std::vector<int64_t> longer;
    for (const int64_t index : indices) {
      for (int64_t i = 0; i < output[axis]; ++i) longer.push_back(index * size + i % size);
    }
    indices = std::move(longer);
  }
  return indices;
}

struct Factor {
  Source source;
  int late_zero_point = -1;  ///< Its place among the step's inputs.
  std::vector<int64_t> matrices = {};

  int32_t zero_point(const KernelArgs& args) const {
    if (late_zero_point < 0) return source.zero_point;
    return *args.inputs[late_zero_point].as<const uint8_t>() ^ (source.is_signed ? 128 : 0);
  }
};

struct Dimensions {
  int64_t rows, depth, columns;
  bool transposed;  ///< The second matrix is stored a column at a time.
};

class VariableMatMul final : public Kernel {
 public:
  VariableMatMul(const Target& context, Factor a, Factor b, Dimensions size,
                 EpilogueOperands operands)
      : kernels_(kernels_for(context.isa())),
        a_(std::move(a)),
        b_(std::move(b)),
        size_(size),
        operands_(std::move(operands)),
        words_(kernels_.gemm.depth == 2),
        row_bytes_(round_up(size.depth * (words_ ? 2 : 1), 4)),
        staged_(row_bytes_ != size.depth || a_.source.is_signed),
        run_{0, static_cast<int32_t>(row_bytes_)},
        panels_(divide_up(size.columns, kernels_.gemm.panel)) {
    const int64_t batches = std::ssize(a_.matrices);
    const int threads = useful_threads(context, batches * size.rows * size.depth * size.columns);
    parallel_ = threads > 1;
    const int64_t for_output =
        std::min(divide_up(size.rows * size.columns, kOutputBandBytes), size.rows / kLeastBandRows);
    bands_ = std::min(std::max({divide_up(size.rows * row_bytes_, kBandBytes), for_output,
                                divide_up(threads, batches * panels_)}),
                      size.rows);
    origins_.resize(divide_up(size.rows, bands_));
    std::iota(origins_.begin(), origins_.end(), 0);
    std::vector<DepthPosition> positions(round_up(size.depth, kernels_.gemm.depth));
    std::fill_n(positions.begin(), size.depth, DepthPosition{0});
    ones_ = pack_ones(kernels_, positions);
    needs.shared_scratch = padded_columns() * sizeof(float);
    needs.thread_scratch =
        spare_offset() + std::max<int64_t>(std::ssize(origins_), kChannelPadding) * size_.depth;
    needs.multiply_adds = batches * size.rows * size.depth * size.columns;
  }

  void run(const KernelArgs& args) const override {
    auto* multipliers = reinterpret_cast<float*>(args.shared_scratch);
    const Destination destination = operands_.bind(kernels_, args, multipliers);
    const int32_t b_zero = b_.zero_point(args) - 128;

    StagedBands staged(args.pool.threads());
    const auto task = [&](int64_t index, int thread) {
      const int64_t band = index / panels_;
      run_panel(args, destination, b_zero, band, index % panels_ * kernels_.gemm.panel,
                staged.advance(thread, band), args.thread_scratch(thread));
    };
    const int64_t tasks = std::ssize(a_.matrices) * bands_ * panels_;
    run_tasks(args.pool, parallel_, tasks, task);
  }

 private:
  int64_t padded_columns() const { return round_up(size_.columns, 16) + kChannelPadding; }

  // Scratch holds the epilogue's sums, a panel, the sums of rows, staged rows, and a spare copy.
  int64_t row_sums_offset() const { return kFinishBytes + row_bytes_ * kChannelPadding; }
  int64_t staged_offset() const { return row_sums_offset() + std::ssize(origins_) * kAlignment; }
  int64_t spare_offset() const {
    return staged_offset() +
           (staged_ ? round_up(std::ssize(origins_) * row_bytes_, kAlignment) : 0);
  }

  /// What lies past a staged row's end meets weights of zero.
  void stage(Rows<const uint8_t> rows, int64_t count, std::byte* scratch) const {
    const Extent extent{count, size_.depth};
    const ByteTable* flip = a_.source.is_signed ? &sign_flip_table() : nullptr;
    auto* staged = reinterpret_cast<uint8_t*>(scratch + staged_offset());
    if (!words_) return kernels_.map(extent, rows, {staged, row_bytes_}, flip);
    if (flip) {
      auto* spare = reinterpret_cast<uint8_t*>(scratch + spare_offset());
      kernels_.map(extent, rows, {spare, size_.depth}, flip);
      rows = {spare, size_.depth};
    }
    kernels_.widen(extent, rows, {reinterpret_cast<int16_t*>(staged), row_bytes_ / 2});
  }

  const uint8_t* matrix_of(const KernelArgs& args, int64_t batch) const {
    return args.inputs[1].as<const uint8_t>() + b_.matrices[batch] * size_.depth * size_.columns;
  }

  /// Packs the panel, and gives the sums' starting values.
  void pack(const KernelArgs& args, int64_t batch, int64_t column, int columns, int32_t b_zero,
            std::byte* scratch, int32_t* bias) const {
    const uint8_t* matrix = matrix_of(args, batch);
    Rows<const uint8_t> rows{matrix + column, size_.columns};
    if (size_.transposed) {
      auto* spare = reinterpret_cast<uint8_t*>(scratch + spare_offset());
      portable_mover(1).transpose({matrix + column * size_.depth, size_.depth},
                                  {columns, size_.depth}, {spare, kChannelPadding});
      rows = {spare, kChannelPadding};
    }
    kernels_.pack({rows,
                   static_cast<uint8_t>(b_.source.is_signed ? 0 : 128),
                   {size_.depth, columns},
                   scratch + kFinishBytes,
                   bias});
    const int32_t* own = operands_.epilogue().bias.data() + column;
    const int64_t a_zero = a_.zero_point(args);
    for (int i = 0; i < kernels_.gemm.panel; ++i) {
      bias[i] = static_cast<int32_t>(own[i] - a_zero * (bias[i] - size_.depth * b_zero));
    }
  }

  void run_panel(const KernelArgs& args, const Destination& destination, int32_t b_zero,
                 int64_t band, int64_t column, bool new_band, std::byte* scratch) const {
    const int64_t batch = band / bands_;
    const int64_t first = size_.rows * (band % bands_) / bands_;
    GemmArgs gemm{};
    gemm.rows = size_.rows * (band % bands_ + 1) / bands_ - first;
    gemm.input = args.inputs[0].as<const uint8_t>() +
                 (a_.matrices[batch] * size_.rows + first) * size_.depth;
    if (staged_) {
      if (new_band) stage({gemm.input, size_.depth}, gemm.rows, scratch);
      gemm.input = reinterpret_cast<const uint8_t*>(scratch + staged_offset());
    }
    gemm.pixel_bytes = row_bytes_;
    gemm.origins = origins_.data();
    gemm.runs = &run_;
    gemm.run_count = 1;
    // What the second matrix's zero point takes from each sum of a row.
    int32_t* row_bias = nullptr;
    if (b_zero != 0) {
      row_bias = reinterpret_cast<int32_t*>(scratch + row_sums_offset());
      if (new_band) {
        sum_inputs(kernels_, gemm, ones_.get(), row_bias);
        for (int64_t row = 0; row < gemm.rows; ++row) row_bias[row * kernels_.lanes] *= -b_zero;
      }
    }
    gemm.row_bias = row_bias;

    alignas(64) int32_t bias[kChannelPadding];
    gemm.columns = static_cast<int>(std::min<int64_t>(kernels_.gemm.panel, size_.columns - column));
    pack(args, batch, column, gemm.columns, b_zero, scratch, bias);
    gemm.weights = scratch + kFinishBytes;
    gemm.bias = bias;
    const int64_t pixel = batch * size_.rows + first;
    const int64_t rows = gemm.rows;
    int64_t done = 0;
    if (!size_.transposed && rows > kFinishRows && size_.depth * size_.columns > kCachedBytes) {
      // The first tiles take one step for each row of the next panel between them, and fetch it.
      gemm.rows = done = int64_t{kernels_.gemm.depth} * kernels_.gemm.tile_rows;
      gemm.prefetch = {matrix_of(args, batch) + column + gemm.columns + kernels_.gemm.panel - 1,
                       size_.columns};
      multiply_and_finish(gemm, destination, pixel, column, nullptr, scratch);
      gemm.rows = rows - done;
      gemm.origins += done;
      gemm.prefetch = {};
      if (row_bias) gemm.row_bias += done * kernels_.lanes;
    }
    multiply_and_finish(gemm, destination, pixel + done, column, nullptr, scratch);
    destination.finish_bytes({pixel, column, {rows, gemm.columns}});
  }

  const Kernels& kernels_;
  Factor a_;
  Factor b_;
  Dimensions size_;
  EpilogueOperands operands_;
  bool words_;
  int64_t row_bytes_;
  bool staged_;
  DepthRun run_;
  int64_t panels_;
  int64_t bands_ = 1;
  bool parallel_ = false;
  std::vector<int32_t> origins_;
  std::shared_ptr<std::byte> ones_;
};

Factor add_factor(const LayerInput& input, Claim& claim) {
  Factor factor{input.source};
  if (input.late_zero_point != ValueId::None) {
    factor.late_zero_point = static_cast<int>(claim.inputs.size());
    claim.inputs.push_back({input.late_zero_point});
  }
  return factor;
}

}  // namespace

Offer offer_variable_matmul(ClaimContext& context, NodeId id, const LayerInput& a) {
  const Node& node = context.graph()[id];
  auto second = layer_input(context, node, 1);
  if (auto* declined = std::get_if<Declined>(&second)) return std::move(*declined);
  const LayerInput& b = std::get<LayerInput>(second);
  const size_t rank = context.rank(node.output());
  if (context.rank(node.input(0)) < 2) return Declined{"its input is a vector"};
  const bool gemm = node.is("Gemm");
  // What matching decides from the sums' reach must hold for other depths, so it is rounded up.
  const int64_t deepest = context.ask([x = node.input(0)](const ShapeTable& shapes) {
    const int64_t depth = shapes[x].back();
    return depth <= 2048 ? 2048 : depth <= 16384 ? round_up(depth, 2048) : depth;
  });
  if (deepest * 255 * 255 > INT32_MAX) return Declined{"its sums could overflow 32 bits"};

  const bool by_column = gemm || varies_by_channel_ahead(Cursor::after(context, id));
  SumMeaning meaning({rank, rank - 1, by_column ? context.extent(node.output(), rank - 1) : 1});
  std::fill(meaning.reach.begin(), meaning.reach.end(), deepest * 255 * 255);
  std::fill(meaning.affine.scales.begin(), meaning.affine.scales.end(),
            a.source.scale * b.source.scale * (gemm ? node.attributes.real("alpha", 1) : 1));
  if (gemm && !add_bias(context, node.input(2), node.attributes.real("beta", 1), meaning)) {
    return Declined{"its bias is not a constant for each output channel"};
  }
  Cursor cursor{context, node.output(), {id}};
  if (!takes_integers(node))
    cursor.nodes.insert(cursor.nodes.end(), {a.source.node, b.source.node});
  MatchedEpilogue matched = takes_integers(node)
                                ? match_integer_epilogue(context, cursor, std::move(meaning))
                                : match_epilogue(cursor, std::move(meaning));

  Claim claim = start_claim(context, cursor, "variable_gemm");
  claim.inputs = {{a.source.bytes}, {b.source.bytes}};
  const Factor first = add_factor(a, claim);
  const Factor other = add_factor(b, claim);
  claim.bind = [&node, first, other, transposed = gemm && node.attributes.integer("transB", 0) != 0,
                operands = EpilogueOperands(context, cursor, std::move(matched), Layout::Plain,
                                            claim)](const ShapeTable& shapes, Target& target) {
    const Shape& output = shapes[node.output()];
    const auto sized = [&](Factor factor, size_t operand) {
      factor.matrices = matrix_indices(shapes[node.input(operand)], output);
      return factor;
    };
    const Dimensions size{output[output.size() - 2], shapes[node.input(0)].back(), output.back(),
                          transposed};
    return std::make_unique<VariableMatMul>(target, sized(first, 0), sized(other, 1), size,
                                            operands.widened(size.columns));
  };
  return claim;
}

}  // namespace octet::int8
