// ConvTranspose in two passes. A matrix product gives each input pixel's share for every tap and
// output channel, with no work spent on the gaps between strides; then each output pixel sums the
// shares that fall on it. The passes alternate over bands of rows, so that shares stay cached.
// Where taps neither overlap nor leave gaps, the products write the output themselves.

#include "ops/params/conv_transpose.h"

#include <fmt/core.h>

#include "providers/common/plane_window.h"
#include "providers/fp32/product.h"

namespace octet::fp32 {
namespace {

/// The floats of shares that a band aims at, and the pixels that it has at least, for each thread.
constexpr int64_t kBandFloats = 64 << 10;
constexpr int64_t kLeastBandPixels = 96;

/// Calls `visit(input, tap)` for all that reach an output position, in the order of the inputs.
template <typename Visit>
void for_each_source(const WindowAxis& axis, int64_t output, const Visit& visit) {
  const int64_t position = output + axis.pad;
  if (position < 0) return;
  const int64_t last = std::min(position / axis.stride, axis.input - 1);
  for (int64_t input = divide_up(std::max<int64_t>(position - axis.reach() + 1, 0), axis.stride);
       input <= last; ++input) {
    const int64_t distance = position - input * axis.stride;
    if (axis.dilation == 1) {
      visit(input, distance);
    } else if (distance % axis.dilation == 0) {
      visit(input, distance / axis.dilation);
    }
  }
}

class TransposedConv final : public Kernel {
 public:
  TransposedConv(Target& context, const ConvGeometry& geometry, const PlaneWindow& window,
                 const Tensor& weights, const Epilogue& epilogue)
      : routines_(routines_for(context)),
        window_(window),
        input_rows_(geometry.batch * window.y.input),
        depthwise_(geometry.groups == geometry.input_channels &&
                   geometry.groups == geometry.output_channels),
        groups_(depthwise_ ? 1 : geometry.groups),
        channels_(geometry.output_channels / groups_),
        panels_(routines_, geometry.input_channels / geometry.groups, window.taps() * channels_,
                groups_),
        weights_(context.packed<PackedFloats>(
            weights, fmt::format("fp32 conv_transpose {}", geometry.groups),
            [&] { return pack(weights.values<float>().data()); })),
        epilogue_(epilogue) {
    const int64_t pixels =
        context.threads() * std::max(kLeastBandPixels, kBandFloats / panels_.columns());
    const int64_t overlap = (window.y.span(1) - 1) / window.y.stride;
    band_rows_ = std::max(divide_up(pixels, window.x.input), std::min(overlap, window.y.input));
    band_rows_ = divide_up(input_rows_, std::max<int64_t>(1, input_rows_ / band_rows_));
    kept_rows_ = std::min(2 * band_rows_, input_rows_);
    split_ = split_product(band_rows_ * window.x.input, groups_ * panels_.depth(), panels_,
                           context.threads());
    for (int64_t column = 0; column < window.x.output; ++column) {
      for_each_source(window.x, column, [&](int64_t input, int64_t tap) {
        share_offsets_.push_back(input * panels_.columns() + tap * channels_);
      });
      column_starts_.push_back(std::ssize(share_offsets_));
    }
    needs.shared_scratch =
        Shape{kept_rows_, window.x.input, panels_.columns(), sizeof(float)}.elements();
    needs.multiply_adds = transposed_multiply_adds(geometry);
    needs.thread_scratch = window.y.kernel * sizeof(float*);
  }

  void run(const KernelArgs& args) const override {
    const int64_t grain =
        grain_rows(window_.x.output * groups_ * std::max(channels_, routines_.lanes));
    for (int64_t first = 0; first < input_rows_; first += band_rows_) {
      const Range band{first, std::min(first + band_rows_, input_rows_)};
      compute_shares(args, band);
      const Range ready{finished_before(band.begin), finished_before(band.end)};
      args.pool.parallel_ranges(ready.size(), grain, [&](int64_t begin, int64_t end, int thread) {
        for (int64_t row = begin; row < end; ++row) sum_row(args, ready.begin + row, thread);
      });
    }
  }

 private:
  /// A row for each input channel of a group, with a column for each tap and output channel.
  PackedFloats pack(const float* weights) const {
    const int64_t taps = window_.taps();
    const Panels one(routines_, panels_.depth(), taps * channels_);
    PackedFloats packed(panels_.size());
    std::vector<float> matrix(one.depth() * one.columns());
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t row = 0; row < one.depth(); ++row, weights += one.columns()) {
        routines_.transpose({weights, taps}, {channels_, taps},
                            {&matrix[row * one.columns()], channels_});
      }
      // Panels of one row are that row, padded.
      pack_matrix(routines_, {matrix.data(), one.columns()}, one,
                  packed.data() + group * one.size());
    }
    return packed;
  }

  /// The shares of an input row, counted over the batch.
  Rows<float> shares_of(const KernelArgs& args, int64_t row) const {
    const Rows<float> all{scratch_as<float>(args.shared_scratch), panels_.columns()};
    return from(all, row % kept_rows_ * window_.x.input);
  }

  /// How many output rows need only the input rows before `row`. Both count over the batch.
  int64_t finished_before(int64_t row) const {
    const WindowAxis& y = window_.y;
    const int64_t within = row % y.input;
    return row / y.input * y.output +
           (within == 0 ? 0 : std::clamp<int64_t>(y.start(within), 0, y.output));
  }

  void compute_shares(const KernelArgs& args, Range band) const {
    const int64_t pixels = band.size() * window_.x.input;
    const int64_t blocks = divide_up(pixels, split_.rows);
    const int64_t pieces = depthwise_ ? 1 : split_.panel_pieces;
    args.pool.parallel_for(blocks * pieces, [&](int64_t task, int) {
      const Range block = piece(pixels, blocks, task % blocks);
      const Rows<const float> in =
          from(pixels_of(args.inputs[0]), band.begin * window_.x.input + block.begin);
      const Rows<float> out = from(shares_of(args, band.begin), block.begin);
      if (depthwise_) {
        for (int64_t column = 0; column < panels_.columns(); column += channels_) {
          routines_.combine(Arithmetic::Multiply, {in.data, in.stride}, {weights_->data() + column},
                            {block.size(), channels_}, from(out, 0, column));
        }
        return;
      }
      const float* rows[kMaxProductRows];
      for (int64_t i = 0; i < block.size(); ++i) rows[i] = from(in, i).data;
      const Product product{.rows = rows,
                            .row_count = block.size(),
                            .runs = whole_row(panels_.depth()),
                            .group_stride = panels_.depth(),
                            .weights = weights_->data(),
                            .out = out};
      multiply(routines_, product, panels_, piece(panels_.count(), pieces, task / blocks));
    });
  }

  void sum_row(const KernelArgs& args, int64_t row, int thread) const {
    const int64_t first_input = row / window_.y.output * window_.y.input;
    const int64_t y = row % window_.y.output;
    auto* shares = scratch_as<const float*>(args.thread_scratch(thread));
    const int64_t width = window_.x.output;
    const Rows<float> out = from(writable_pixels_of(args.outputs[0]), row * width);
    for (int64_t group = 0; group < groups_; ++group) {
      int64_t count = 0;
      for_each_source(window_.y, y, [&](int64_t input, int64_t tap) {
        shares[count++] = shares_of(args, first_input + input).data +
                          (group * window_.y.kernel + tap) * window_.x.kernel * channels_;
      });
      routines_.sum_shares({shares, count, column_starts_.data(), share_offsets_.data(),
                            epilogue_.bias() + group * channels_},
                           {width, channels_}, from(out, 0, group * channels_));
    }
    apply_finish(routines_, from(epilogue_.finish(args), row * width), {width, groups_ * channels_},
                 out);
  }

  const Routines& routines_;
  PlaneWindow window_;
  int64_t input_rows_;
  bool depthwise_;  ///< Then all channels count as one group, whose shares are plain products.
  int64_t groups_;
  int64_t channels_;  ///< Of the output, in each group.
  Panels panels_;
  std::shared_ptr<const PackedFloats> weights_;
  const Epilogue& epilogue_;
  /// The shares in a row that fall on each output column, column after column, and where each
  /// starts.
  std::vector<int64_t> share_offsets_;
  std::vector<int64_t> column_starts_ = {0};
  int64_t band_rows_ = 0;
  int64_t kept_rows_ = 0;  ///< This band and the one before, which its outputs reach back into.
  Split split_;
};

/// Whether each output pixel has one share, and rows and channels are enough to fill the tiles. The
/// bias is then added first, so the instruction set plays no part.
bool tiles_output(const ConvGeometry& geometry, const PlaneWindow& window) {
  const auto tiles = [](const WindowAxis& axis) {
    return axis.reach() == axis.kernel && axis.kernel == axis.stride && axis.pad == 0 &&
           axis.output == axis.input * axis.stride;
  };
  return geometry.groups == 1 && geometry.output_channels >= 16 && window.x.input >= 24 &&
         tiles(window.y) && tiles(window.x);
}

class TilingConv final : public Kernel {
 public:
  TilingConv(Target& context, const ConvGeometry& geometry, const PlaneWindow& window,
             const Tensor& weights, const Epilogue& epilogue)
      : routines_(routines_for(context)),
        window_(window),
        input_rows_(geometry.batch * window.y.input),
        panels_(routines_, geometry.input_channels, geometry.output_channels),
        weights_(context.packed<PackedFloats>(
            weights, "fp32 tiling conv", [&] { return pack(weights.values<float>().data()); })),
        epilogue_(epilogue) {
    needs.multiply_adds = transposed_multiply_adds(geometry);
  }

  void run(const KernelArgs& args) const override {
    const int64_t pieces = divide_up(window_.x.input, kLeastBandPixels);
    args.pool.parallel_for(input_rows_ * pieces, [&](int64_t task, int) {
      multiply_stretch(args, task / pieces, piece(window_.x.input, pieces, task % pieces));
    });
  }

 private:
  /// A matrix for each tap.
  PackedFloats pack(const float* weights) const {
    const int64_t taps = window_.taps(), size = panels_.depth() * panels_.columns();
    PackedFloats packed(taps * panels_.size());
    std::vector<float> by_tap(taps * size);
    routines_.transpose({weights, taps}, {size, taps}, {by_tap.data(), size});
    for (int64_t tap = 0; tap < taps; ++tap) {
      pack_matrix(routines_, {&by_tap[tap * size], panels_.columns()}, panels_,
                  packed.data() + tap * panels_.size());
    }
    return packed;
  }

  void multiply_stretch(const KernelArgs& args, int64_t row, Range columns) const {
    const auto& [y, x] = window_;
    const float* rows[kLeastBandPixels];
    for (int64_t i = 0; i < columns.size(); ++i)
      rows[i] = from(pixels_of(args.inputs[0]), row * x.input + columns.begin + i).data;
    for (int64_t tap = 0; tap < window_.taps(); ++tap) {
      const int64_t pixel =
          (row * y.stride + tap / x.kernel) * x.output + x.position(columns.begin, tap % x.kernel);
      Product product{.rows = rows,
                      .row_count = columns.size(),
                      .runs = whole_row(panels_.depth()),
                      .weights = weights_->data() + tap * panels_.size(),
                      .start = {epilogue_.bias()},
                      .finish = from(epilogue_.finish(args), pixel),
                      .out = from(writable_pixels_of(args.outputs[0]), pixel)};
      product.finish.residual.stride *= x.stride;
      product.out.stride *= x.stride;
      multiply(routines_, product, panels_, {0, panels_.count()});
    }
  }

  const Routines& routines_;
  PlaneWindow window_;
  int64_t input_rows_;
  Panels panels_;
  std::shared_ptr<const PackedFloats> weights_;
  const Epilogue& epilogue_;
};

/// Bounds the tables that are built before a run's memory is checked.
constexpr int64_t kMaxTableEntries = 1 << 24;

ConvGeometry geometry_of(const Node& node, const ShapeTable& shapes) {
  return conv_transpose_geometry(node, shapes[node.input(0)], shapes[node.input(1)]);
}

bool has_short_axes(const Window& window) {
  for (size_t i = 0; i < window.input.size(); ++i) {
    if (window.output[i] > kMaxTableEntries ||
        window.input[i] > kMaxTableEntries / window.kernel[i])
      return false;
  }
  return true;
}

}  // namespace

Offer offer_conv_transpose(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (context.rank(node.input(0)) > 4) return Declined{"it has more than two spatial axes"};
  if (!context.ask(
          [&node](const ShapeTable& s) { return has_short_axes(geometry_of(node, s).window); })) {
    return Declined{"an axis is too long"};
  }
  const Tensor* weights = context.constant(node.input(1));
  std::optional<std::vector<float>> bias = constant_bias(context, node);
  if (!weights || !bias) return Declined{"its weights or bias are not constant"};

  Claim claim = start_claim({id}, "conv_transpose");
  claim.inputs = {operand(node.input(0))};
  Epilogue epilogue(context, claim, Layout::ChannelsLast, std::move(*bias));
  claim.bind = [&node, weights = *weights, epilogue = std::move(epilogue)](
                   const ShapeTable& shapes, Target& target) -> std::unique_ptr<Kernel> {
    const ConvGeometry geometry = geometry_of(node, shapes);
    PlaneWindow window = *plane_window(geometry.window);
    // A signal becomes a column, so that it is cut into bands.
    if (geometry.window.input.size() == 1) std::swap(window.y, window.x);
    if (tiles_output(geometry, window))
      return std::make_unique<TilingConv>(target, geometry, window, weights, epilogue);
    return std::make_unique<TransposedConv>(target, geometry, window, weights, epilogue);
  };
  return claim;
}

}  // namespace octet::fp32
