// Convolution as a matrix product without im2col: in channels-last memory a filter row is one run
// of bytes, so the kernel reads each output pixel's window through a short list of runs.

#include <fmt/core.h>

#include <algorithm>

#include "providers/int8/borders.h"
#include "providers/int8/byte_matrix.h"
#include "providers/int8/panels.h"
#include "providers/int8/staging.h"
#include "runtime/aligned.h"

namespace octet::int8 {

/// The weights, and how a pixel's window meets them.
struct DenseWeights {
  bool staged = false;
  std::vector<DepthRun> runs;
  int64_t depth_steps = 0;
  std::shared_ptr<const PackedPanels> packed;
};

namespace {

// Tuned on a 48 KB L1 and 1.25 MB L2 cache; times change by a few percent within a factor of 2.
/// Weights up to this size stay in L2 while bands of pixels pass through L1.
constexpr int64_t kResidentWeightBytes = 512 << 10;
constexpr int64_t kSmallBandBytes = 24 << 10;
constexpr int64_t kLeastBandPixels = 96;
constexpr int64_t kLeastThreadPixels = 20;
/// Larger weights are streamed once for each band, so bands are as large as L2 allows.
constexpr int64_t kLargeBandBytes = 400 << 10;

/// A 1x1 convolution that moves one pixel at a time does not care where rows end.
ProductShape flattened(ProductShape shape) {
  const auto trivial = [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
  };
  if (trivial(shape.y) && trivial(shape.x)) {
    shape.y.input = shape.y.output = shape.output_pixels();
    shape.x = {};
    shape.batch = 1;
  }
  return shape;
}

int64_t groups_to_merge(const ProductShape& shape, int lanes) {
  int64_t merged = std::max<int64_t>(lanes / (shape.output_channels / shape.groups), 1);
  while (shape.groups % merged != 0) --merged;
  return merged;
}

/// Reads the caller's pixels in place. The last 4 bytes overlap rather than pass the end.
std::vector<DepthPosition> plan_direct_runs(int64_t channels, std::vector<DepthRun>& runs) {
  const auto length = static_cast<int32_t>(channels);
  const int32_t whole = length / 4 * 4;
  std::vector<DepthPosition> positions;
  runs.push_back({0, whole});
  for (int32_t channel = 0; channel < whole; ++channel) positions.push_back({channel});
  if (whole < length) {
    runs.push_back({length - 4, length});
    for (int32_t channel = length - 4; channel < length; ++channel) {
      positions.push_back({channel < whole ? -1 : channel});
    }
  }
  return positions;
}

/// Adjacent taps join into one run, which is padded with weights of zero.
std::vector<DepthPosition> plan_staged_runs(const Kernels& kernels, const Staging& staging,
                                            int64_t channels, std::vector<DepthRun>& runs) {
  std::vector<DepthPosition> positions;
  const auto close_run = [&] {
    positions.resize(round_up(std::ssize(positions), kernels.gemm.depth));
    runs.back().end =
        runs.back().begin + static_cast<int32_t>(round_up(runs.back().end - runs.back().begin, 4));
  };
  for (int32_t tap = 0; tap < staging.y.kernel * staging.x.kernel; ++tap) {
    const int32_t begin = staging.tap_offset(tap);
    if (runs.empty() || runs.back().end != begin) {
      if (!runs.empty()) close_run();
      runs.push_back({begin, begin});
    }
    runs.back().end += static_cast<int32_t>(channels * (staging.widen ? 2 : 1));
    for (int32_t channel = 0; channel < channels; ++channel) positions.push_back({channel, tap});
  }
  close_run();
  return positions;
}

Staging staging_for(const ProductShape& shape, const Kernels& kernels) {
  return {shape.y, shape.x, shape.input_channels, kernels.gemm.depth == 2};
}

DenseWeights prepare(const ProductSpec& spec, const ProductShape& shape) {
  const Kernels& kernels = spec.kernels;
  const Staging staging = staging_for(shape, kernels);
  const int64_t merged = groups_to_merge(shape, kernels.lanes);
  const int64_t channels = shape.input_channels / shape.groups * merged;
  DenseWeights dense;
  dense.staged = staging.widen || channels < 4 || shape.taps() > 1 || !shape.y.unpadded() ||
                 !shape.x.unpadded();
  const std::vector<DepthPosition> positions =
      dense.staged ? plan_staged_runs(kernels, staging, channels, dense.runs)
                   : plan_direct_runs(channels, dense.runs);
  dense.depth_steps = std::ssize(positions) / kernels.gemm.depth;
  dense.packed = spec.context.packed<PackedPanels>(
      spec.filter.tensor,
      fmt::format("int8 panels {} {} {} {} {}", shape.groups, dense.staged, dense.runs.size(),
                  positions.size(), spec.filter.recipe()),
      [&] { return pack_panels(kernels, shape, spec.filter, merged, positions); });
  return dense;
}

/// The matrix's last step is padded with zeros, so a depth that ends inside it is read from a copy.
DenseWeights share_matrix(const ProductSpec& spec) {
  const int64_t depth = spec.shape.depth();
  DenseWeights dense;
  dense.staged = depth % 4 != 0;
  const std::vector<DepthPosition> positions =
      plan_staged_runs(spec.kernels, staging_for(spec.shape, spec.kernels), depth, dense.runs);
  dense.depth_steps = std::ssize(positions) / 4;
  dense.packed = spec.context.packed<PackedPanels>(
      spec.filter.tensor, "int8 matrix panels " + spec.filter.recipe(), [&] {
        PackedPanels packed = plan_panels(spec.kernels, spec.shape, 1, std::ssize(positions));
        const auto owner = std::make_shared<Tensor>(spec.matrix->panels);
        packed.weights = {owner, static_cast<std::byte*>(owner->data())};
        if (!spec.filter.zero_points.empty()) packed.ones = pack_ones(spec.kernels, positions);
        return packed;
      });
  return dense;
}

class DenseConv final : public Product {
 public:
  explicit DenseConv(const ProductSpec& spec)
      : kernels_(spec.kernels),
        shape_(flattened(spec.shape)),
        staging_(staging_for(shape_, kernels_)),
        own_(spec.pointwise ? DenseWeights() : prepare(spec, shape_)),
        dense_(spec.pointwise ? *spec.pointwise : own_),
        staged_(dense_.staged),
        weights_(dense_.packed.get()),
        origins_(window_origins(shape_, staged_)) {
    plan_tasks(spec.context);
    if (may_skip_borders(spec)) strips_ = strips_of(staging_);
  }

  std::string name() const override {
    const char* kind = shape_.groups > 1 ? "grouped_gemm" : "gemm";
    if (on_matrix_unit()) return fmt::format("{}_tiles", kind);
    return fmt::format("{}_{}x{}", kind, kernels_.gemm.tile_rows, kernels_.gemm.panel);
  }

  size_t thread_scratch() const override {
    int64_t bytes = 0;
    for (int64_t band = 0; staged_ && band < bands_; ++band) {
      bytes = std::max(bytes, staging_.bytes_for(first_row(band), first_row(band + 1)));
    }
    return copy_offset() + bytes;
  }

  void run(const ProductRun& run) const override {
    StagedBands staged(run.args.pool.threads());
    const auto task = [&](int64_t index, int thread) {
      // Shares are contiguous, so with channels outermost each thread streams its own weights.
      const int64_t band = bands_ == 1 ? 0 : index / slices_;
      const int64_t slice = index - band * slices_;
      const bool cold = streams_weights_ || staged.is_first(thread);
      std::byte* scratch = run.args.thread_scratch(thread);
      auto* copy = reinterpret_cast<uint8_t*>(scratch + copy_offset());
      if (staged.advance(thread, band) && staged_) {
        staging_.copy(run, first_row(band), first_row(band + 1), copy);
      }
      run_slice(run, band, slice, cold, copy, scratch);
    };
    run_tasks(run.args.pool, parallel_, bands_ * slices_, task);
  }

 private:
  int64_t rows() const { return shape_.batch * shape_.y.output; }
  int64_t first_row(int64_t band) const { return rows() * band / bands_; }

  bool on_matrix_unit() const {
    const auto suits = kernels_.gemm.suits_matrix_unit;
    return suits && suits(shape_.output_pixels(), dense_.runs.data(), std::ssize(dense_.runs));
  }

  /// Strips are for bands of one whole image, and write bytes themselves.
  bool may_skip_borders(const ProductSpec& spec) const {
    return shape_.taps() > 1 && spec.epilogue.direct && bands_ == shape_.batch &&
           shape_.groups == 1 && kernels_.gemm.takes_gaps && shape_.x.dilation == 1 &&
           staging_.pixel_bytes() % 4 == 0;
  }

  /// Scratch holds the epilogue's sums, the band's sums of inputs if they count, and its copy.
  int64_t copy_offset() const {
    const int64_t pixels = weights_->ones ? divide_up(rows(), bands_) * shape_.x.output : 0;
    return kFinishBytes + round_up(pixels * kernels_.lanes * 4, kAlignment);
  }

  /// Cuts the output into bands of rows and slices of panels.
  void plan_tasks(const Target& context) {
    const int64_t pixels = shape_.output_pixels();
    const int64_t panels = std::ssize(weights_->panels);
    const int64_t input_bytes =
        staging_.pixel_bytes() * (staged_ ? shape_.y.stride * shape_.x.stride : 1);
    // A few pixels take as long as 16, waiting for the weights.
    const int threads = useful_threads(context, std::max<int64_t>(pixels, 16) * weights_->bytes);
    parallel_ = threads > 1;
    // Rows keep each thread's output in its own cache for the next layer, so they are preferred.
    const bool heavy = weights_->bytes > std::max(pixels * input_bytes, kResidentWeightBytes / 2);
    const bool few_rows = pixels < kLeastThreadPixels * threads || rows() < threads;
    const bool by_channels = parallel_ && panels >= threads && (heavy || few_rows);
    streams_weights_ = weights_->bytes > kResidentWeightBytes || by_channels;

    int64_t band_pixels = kLargeBandBytes / input_bytes;
    if (!streams_weights_) {
      band_pixels = kSmallBandBytes / (input_bytes + shape_.output_channels);
      // Each band copies the rows that it shares with the next one again.
      band_pixels =
          std::max(band_pixels, 2 * (shape_.y.reach() - shape_.y.stride) * shape_.x.output);
    }
    bands_ = std::max<int64_t>(pixels / std::max(band_pixels, kLeastBandPixels), 1);
    if (!by_channels) bands_ = round_up(bands_, threads);
    bands_ = std::min(bands_, rows());
    slices_ = by_channels ? std::min<int64_t>(panels, 4 * threads) : 1;
  }

  void run_slice(const ProductRun& run, int64_t band, int64_t slice, bool cold, const uint8_t* copy,
                 std::byte* scratch) const {
    const int64_t pixel = first_row(band) * shape_.x.output;
    const uint8_t* input = staged_ ? copy : run.input.data;
    GemmArgs gemm{};
    gemm.pixel_bytes = staged_ ? staging_.pixel_bytes() : run.input.stride;
    gemm.origins = origins_.data() + pixel;
    gemm.origin_base = staged_ ? origins_[pixel] : 0;
    gemm.rows = first_row(band + 1) * shape_.x.output - pixel;
    gemm.runs = dense_.runs.data();
    gemm.run_count = std::ssize(dense_.runs);

    const int64_t panels = std::ssize(weights_->panels);
    const Panel* first = weights_->panels.data() + panels * slice / slices_;
    const Panel* end = weights_->panels.data() + panels * (slice + 1) / slices_;
    const int64_t tiles = divide_up(gemm.rows, kernels_.gemm.tile_rows);
    auto* input_sums =
        weights_->ones ? reinterpret_cast<int32_t*>(scratch + kFinishBytes) : nullptr;
    for (const Panel* panel = first; panel != end; ++panel) {
      gemm.input = input + panel->input_channel * (staging_.widen ? 2 : 1);
      if (input_sums && (panel == first || panel->input_channel != panel[-1].input_channel))
        sum_inputs(kernels_, gemm, weights_->ones.get(), input_sums);
      gemm.weights = weights_->weights.get() + panel->offset;
      gemm.bias = run.destination.epilogue.bias.data() + panel->channel;
      gemm.columns = panel->columns;
      if (cold) {
        const int64_t step_bytes = round_up(panel->columns, kernels_.lanes) * 4;
        gemm.prefetch = {
            static_cast<const std::byte*>(gemm.weights) + step_bytes * dense_.depth_steps,
            std::min<int64_t>(divide_up(step_bytes, tiles), kAlignment)};
      }
      if (!strips_.empty() && run.input_zero_point == 0) {
        multiply_strips(gemm, run.destination, pixel, panel->channel);
      } else {
        multiply_and_finish(gemm, run.destination, pixel, panel->channel, input_sums, scratch);
      }
    }
    const int64_t columns = end[-1].channel + end[-1].columns - first->channel;
    run.destination.finish_bytes({pixel, first->channel, {gemm.rows, columns}});
  }

  void multiply_strips(GemmArgs gemm, const Destination& destination, int64_t pixel,
                       int64_t channel) const {
    const auto* weights = static_cast<const std::byte*>(gemm.weights);
    const int64_t width = round_up(gemm.columns, kernels_.lanes);
    gemm.origin_base = 0;
    for (const Strip& strip : strips_) {
      gemm.origins = strip.origins.data();
      gemm.rows = std::ssize(strip.origins);
      gemm.runs = strip.runs.data();
      gemm.run_count = std::ssize(strip.runs);
      gemm.weights = weights + strip.skipped * width;
      gemm.weight_gap = strip.gap * width;
      gemm.output = destination.bytes_at(pixel + strip.pixel, channel);
      gemm.output.stride *= strip.pixel_step;
      gemm.prefetch.start = kernels_.gemm.run(gemm);
    }
  }

  const Kernels& kernels_;
  ProductShape shape_;
  Staging staging_;
  DenseWeights own_;
  const DenseWeights& dense_;
  bool staged_;
  const PackedPanels* weights_;
  std::vector<int32_t> origins_;
  std::vector<Strip> strips_;
  int64_t bands_ = 1;
  int64_t slices_ = 1;
  bool parallel_ = false;
  bool streams_weights_ = false;
};

}  // namespace

std::shared_ptr<const DenseWeights> prepare_pointwise(const ProductSpec& spec) {
  if (spec.matrix && spec.kernels.gemm.depth != 4) return nullptr;
  return std::make_shared<const DenseWeights>(spec.matrix ? share_matrix(spec)
                                                          : prepare(spec, spec.shape));
}

std::unique_ptr<Product> make_dense_conv(const ProductSpec& spec) {
  return std::make_unique<DenseConv>(spec);
}

}  // namespace octet::int8
