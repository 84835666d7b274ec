// A widely dilated convolution. Each zone gathers the pixels under its taps, and has one product
// for each of its filter rows. What the padding would have added joins the bias.

#include <array>
#include <numeric>

#include "providers/common/zones.h"
#include "providers/int8/panels.h"
#include "providers/int8/staging.h"

namespace octet::int8 {
namespace {

constexpr int64_t kZonePixels = 144;
/// The gathered pixels stay in L2 while the weights pass.
constexpr int64_t kGatheredBytes = 800 << 10;
constexpr int64_t kSumsBytes = kZonePixels * kChannelPadding * sizeof(int32_t);

struct ZonedWeights {
  PackedPanels packed;
  std::vector<int32_t> tap_totals;  ///< By tap, and then by output channel.
};

ZonedWeights pack(const ProductSpec& spec) {
  const ProductShape& shape = spec.shape;
  const int64_t taps = shape.taps();
  std::vector<DepthPosition> positions;
  for (int32_t tap = 0; tap < taps; ++tap) {
    for (int32_t c = 0; c < shape.input_channels; ++c) positions.push_back({c, tap});
  }
  ZonedWeights weights{pack_panels(spec.kernels, shape, spec.filter, 1, positions),
                       std::vector<int32_t>(taps * shape.output_channels)};
  for (int64_t output = 0; output < shape.output_channels; ++output) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      int32_t total = 0;
      for (int64_t k = tap; k < shape.depth(); k += taps) total += spec.filter.at(output, k);
      weights.tap_totals[tap * shape.output_channels + output] = total;
    }
  }
  return weights;
}

class ZonedConv final : public Product {
 public:
  explicit ZonedConv(const ProductSpec& spec)
      : kernels_(spec.kernels),
        shape_(spec.shape),
        staging_{shape_.y, shape_.x, shape_.input_channels, kernels_.gemm.depth == 2},
        weights_(spec.context.packed<ZonedWeights>(
            spec.filter.tensor, "int8 zones " + spec.filter.recipe(), [&] { return pack(spec); })) {
    int64_t most_taps = 1;
    for (const Zone& zone : zones_of(window(), kZonePixels))
      most_taps = std::max(most_taps, zone.taps());
    zones_ = zones_of(window(),
                      std::clamp<int64_t>(kGatheredBytes / (most_taps * staging_.pixel_bytes()),
                                          kZonePixels / 3, kZonePixels));
    for (const Zone& zone : zones_) most_gathered_ = std::max(most_gathered_, gathered_bytes(zone));
    slices_ = slices_per_zone(shape_.batch * std::ssize(zones_), std::ssize(panels()),
                              spec.context.threads());
    std::iota(origins_.begin(), origins_.end(), 0);
  }

  std::string name() const override { return "gemm_zones"; }

  size_t thread_scratch() const override {
    return 2 * kSumsBytes + round_up(most_gathered_, kAlignment) + kAlignment;
  }

  void run(const ProductRun& run) const override {
    const int64_t zones = std::ssize(zones_);
    StagedBands staged(run.args.pool.threads());
    run.args.pool.parallel_for(shape_.batch * zones * slices_, [&](int64_t task, int thread) {
      const int64_t image = task / slices_ / zones;
      const Zone& zone = zones_[task / slices_ % zones];
      auto* sums = scratch_as<int32_t>(run.args.thread_scratch(thread));
      auto* gathered = scratch_as<uint8_t>(run.args.thread_scratch(thread) + 2 * kSumsBytes);
      if (staged.advance(thread, task / slices_)) gather(run, image, zone, gathered);
      const Range slice = piece(std::ssize(panels()), slices_, task % slices_);
      for (int64_t p = slice.begin; p < slice.end; ++p) {
        const Panel& panel = panels()[p];
        multiply(run, zone, panel, gathered, sums);
        const Extent extent{zone.x.outputs.size(), panel.columns};
        for (int64_t i = 0; i < zone.y.outputs.size(); ++i) {
          const Block block{zone.output_pixel(window(), image, i), panel.channel, extent};
          run.destination.finish(block,
                                 {sums + i * extent.rows * kChannelPadding, kChannelPadding});
          run.destination.finish_bytes(block);
        }
      }
    });
  }

 private:
  PlaneWindow window() const { return {shape_.y, shape_.x}; }
  const std::vector<Panel>& panels() const { return weights_->packed.panels; }
  int64_t gathered_bytes(const Zone& zone) const {
    return zone.pixels() * zone.taps() * staging_.pixel_bytes();
  }

  /// By filter row, pixel, filter column and channel.
  void gather(const ProductRun& run, int64_t image, const Zone& zone, uint8_t* to) const {
    const auto& [y, x] = window();
    const int64_t width = zone.x.outputs.size();
    const int64_t run_bytes = zone.x.taps.size() * staging_.pixel_bytes();
    for (int64_t ky = zone.y.taps.begin; ky < zone.y.taps.end; ++ky) {
      for (int64_t i = zone.y.outputs.begin; i < zone.y.outputs.end; ++i, to += width * run_bytes) {
        const int64_t row = (image * y.input + y.position(i, ky)) * x.input;
        for (int64_t k = 0; k < zone.x.taps.size(); ++k) {
          const int64_t pixel = row + x.position(zone.x.outputs.begin, zone.x.taps.begin + k);
          staging_.copy_pixels(kernels_, {from(run.input, pixel).data, x.stride * run.input.stride},
                               width, {to + k * staging_.pixel_bytes(), run_bytes});
        }
      }
    }
  }

  void write_bias(const ProductRun& run, const Zone& zone, const Panel& panel,
                  int32_t* bias) const {
    std::copy_n(run.destination.epilogue.bias.data() + panel.channel, kChannelPadding, bias);
    for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
      if (zone.y.taps.holds(tap / shape_.x.kernel) && zone.x.taps.holds(tap % shape_.x.kernel))
        continue;
      const int32_t* totals = &weights_->tap_totals[tap * shape_.output_channels + panel.channel];
      for (int c = 0; c < panel.columns; ++c) {
        bias[c] = static_cast<int32_t>(bias[c] + int64_t{run.input_zero_point} * totals[c]);
      }
    }
  }

  /// `sums` has room for two sets.
  void multiply(const ProductRun& run, const Zone& zone, const Panel& panel,
                const uint8_t* gathered, int32_t* sums) const {
    int32_t bias[kChannelPadding];
    write_bias(run, zone, panel, bias);
    const int64_t count = zone.pixels() * kChannelPadding;
    if (zone.taps() == 0) {
      for (int64_t i = 0; i < count; i += kChannelPadding) std::ranges::copy(bias, sums + i);
      return;
    }
    const DepthRun depth{0, static_cast<int32_t>(zone.x.taps.size() * staging_.pixel_bytes())};
    const int64_t tap_bytes = staging_.pixel_bytes() * round_up(panel.columns, kernels_.lanes);
    GemmArgs gemm{};
    gemm.pixel_bytes = depth.end;
    gemm.origins = origins_.data();
    gemm.rows = zone.pixels();
    gemm.runs = &depth;
    gemm.run_count = 1;
    gemm.bias = bias;
    gemm.columns = panel.columns;
    for (int64_t k = 0; k < zone.y.taps.size(); ++k) {
      const int64_t tap = (zone.y.taps.begin + k) * shape_.x.kernel + zone.x.taps.begin;
      int32_t* out = k == 0 ? sums : sums + count;
      gemm.input = gathered + k * gemm.rows * depth.end;
      gemm.weights = weights_->packed.weights.get() + panel.offset + tap * tap_bytes;
      gemm.output = {nullptr, {}, out, kChannelPadding};
      kernels_.gemm.run(gemm);
      if (k == 0) std::ranges::fill(bias, 0);
      for (int64_t row = 0; k > 0 && row < count; row += kChannelPadding) {
        for (int64_t i = row; i < row + panel.columns; ++i)
          sums[i] = static_cast<int32_t>(int64_t{sums[i]} + out[i]);
      }
    }
  }

  const Kernels& kernels_;
  ProductShape shape_;
  Staging staging_;
  std::shared_ptr<const ZonedWeights> weights_;
  std::vector<Zone> zones_;
  std::array<int32_t, kZonePixels> origins_;
  int64_t most_gathered_ = 0;
  int64_t slices_ = 1;
};

}  // namespace

std::unique_ptr<Product> make_zoned_conv(const ProductSpec& spec) {
  const ProductShape& shape = spec.shape;
  if (shape.groups != 1 || shape.input_channels % 4 != 0 || !spec.filter.zero_points.empty() ||
      !zones_pay({shape.y, shape.x}, shape.input_channels, shape.output_channels)) {
    return nullptr;
  }
  return std::make_unique<ZonedConv>(spec);
}

}  // namespace octet::int8
