// Packs and schedules a convolution with small square groups, as in ResNeXt, for
// `Kernels::grouped_gemm`.

#include <algorithm>
#include <bit>
#include <cstring>

#include "providers/int8/staging.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"

namespace octet::int8 {
namespace {

/// The staged input of one task, which stays in the L2 cache.
constexpr int64_t kBandBytes = 128 << 10;

class GroupedConv final : public Product {
 public:
  explicit GroupedConv(const ProductSpec& spec)
      : kernels_(spec.kernels),
        shape_(spec.shape),
        depth_(kernels_.gemm.depth),
        block_(int64_t{depth_} * kernels_.lanes),
        group_lanes_(static_cast<int>(shape_.input_channels / shape_.groups / depth_)),
        staging_{shape_.y, shape_.x, shape_.input_channels, depth_ == 2},
        origins_(window_origins(shape_, true)),
        bias_(in_kernel_order(spec.epilogue.bias)),
        multipliers_(in_kernel_order(spec.epilogue.multipliers)) {
    for (int64_t tap = 0; tap < shape_.taps(); ++tap)
      taps_.push_back({staging_.tap_offset(tap), 0});
    weights_ = spec.context.packed<std::shared_ptr<std::byte>>(spec.filter.tensor, "int8 grouped",
                                                               [&] { return pack(spec.filter); });
    const int threads = useful_threads(
        spec.context, shape_.output_pixels() * shape_.depth() * shape_.output_channels);
    parallel_ = threads > 1;
    bands_ =
        std::min(round_up(divide_up(staging_.bytes_for(0, rows()), kBandBytes), threads), rows());
  }

  std::string name() const override { return "grouped_lanes"; }

  size_t thread_scratch() const override {
    int64_t bytes = 0;
    for (int64_t band = 0; band < bands_; ++band) {
      bytes = std::max(bytes, staging_.bytes_for(first_row(band), first_row(band + 1)));
    }
    return bytes;
  }

  void run(const ProductRun& run) const override {
    run_tasks(run.args.pool, parallel_, bands_, [&](int64_t band, int thread) {
      run_band(run, band, reinterpret_cast<uint8_t*>(run.args.thread_scratch(thread)));
    });
  }

 private:
  int64_t rows() const { return shape_.batch * shape_.y.output; }
  int64_t first_row(int64_t band) const { return rows() * band / bands_; }
  /// Of the weights for each channel of a block.
  int64_t channel_bytes() const { return group_lanes_ * shape_.taps() * 4; }
  /// Where a channel's sum lies among all the accumulators' lanes.
  int64_t place_of(int64_t channel) const {
    return channel / block_ * block_ + channel % depth_ * kernels_.lanes +
           channel % block_ / depth_;
  }

  template <typename T>
  AlignedVector<T> in_kernel_order(const std::vector<T>& values) const {
    AlignedVector<T> ordered(round_up(shape_.output_channels, block_));
    for (int64_t c = 0; c < shape_.output_channels; ++c) ordered[place_of(c)] = values[c];
    return ordered;
  }

  std::shared_ptr<std::byte> pack(const Filter& filter) const {
    auto memory = allocate_weights(round_up(shape_.output_channels, block_) * channel_bytes());
    const int64_t taps = shape_.taps();
    for (int64_t channel = 0; channel < shape_.output_channels; ++channel) {
      std::byte* lane = memory.get() + channel / block_ * block_ * channel_bytes() +
                        place_of(channel) % block_ * 4;
      for (int64_t input = 0; input < int64_t{group_lanes_} * depth_; ++input) {
        const int64_t partner = (input / depth_) ^ (channel / depth_ % group_lanes_);
        for (int64_t tap = 0; tap < taps; ++tap) {
          const int16_t weight = filter.at(channel, input * taps + tap);
          std::memcpy(lane + (partner * taps + tap) * block_ * 4 + input % depth_ * (4 / depth_),
                      &weight, 4 / depth_);
        }
      }
    }
    return memory;
  }

  void run_band(const ProductRun& run, int64_t band, uint8_t* scratch) const {
    staging_.copy(run, first_row(band), first_row(band + 1), scratch);
    const int64_t pixel = first_row(band) * shape_.x.output;
    GemmArgs gemm{};
    gemm.pixel_bytes = staging_.pixel_bytes();
    gemm.origins = origins_.data() + pixel;
    gemm.origin_base = origins_[pixel];
    gemm.rows = first_row(band + 1) * shape_.x.output - pixel;
    gemm.runs = taps_.data();
    gemm.run_count = std::ssize(taps_);
    for (int64_t channel = 0; channel < shape_.output_channels; channel += block_) {
      gemm.input = scratch + channel * (4 / depth_);
      gemm.weights = weights_->get() + channel * channel_bytes();
      gemm.bias = bias_.data() + channel;
      gemm.columns = static_cast<int>(std::min(block_, shape_.output_channels - channel));
      gemm.output = run.destination.bytes_at(pixel, channel);
      gemm.output.multipliers = multipliers_.data() + channel;
      kernels_.grouped_gemm(gemm, group_lanes_);
    }
    run.destination.finish_bytes({pixel, 0, {gemm.rows, shape_.output_channels}});
  }

  const Kernels& kernels_;
  ProductShape shape_;
  int depth_;
  int64_t block_;  ///< Channels in one vector of input.
  int group_lanes_;
  Staging staging_;
  std::vector<int32_t> origins_;
  AlignedVector<int32_t> bias_;
  AlignedVector<float> multipliers_;
  std::vector<DepthRun> taps_;
  std::shared_ptr<const std::shared_ptr<std::byte>> weights_;
  int64_t bands_ = 1;
  bool parallel_ = false;
};

}  // namespace

std::unique_ptr<Product> make_grouped_conv(const ProductSpec& spec) {
  const ProductShape& shape = spec.shape;
  const Kernels& kernels = spec.kernels;
  const int64_t group = shape.input_channels / shape.groups;
  // A group that fills a panel, or a tile of the matrix unit, is better served by the dense kernel.
  const int64_t too_wide = kernels.gemm.suits_matrix_unit ? kernels.lanes : kernels.gemm.panel;
  if (!kernels.grouped_gemm || !spec.epilogue.direct || spec.epilogue.gate || shape.groups == 1 ||
      shape.input_channels != shape.output_channels || group < kernels.gemm.depth ||
      group >= too_wide || !std::has_single_bit(static_cast<uint64_t>(group))) {
    return nullptr;
  }
  return std::make_unique<GroupedConv>(spec);
}

}  // namespace octet::int8
