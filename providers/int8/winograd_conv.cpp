// 3x3 convolution by Winograd F(4, 3) in 16-bit integers: a quarter of the multiplies, and exact.
//
// The weight transform G has denominators up to 24, so its rows are scaled to the integers
// (6 0 0), (1 1 1), (1 -1 1), (1 2 4), (1 -2 4) and (0 0 6), and the output transform makes up the
// differences. A result then comes out times 9 and a power of 2, of at most 64. Sums wrap modulo
// 2^32, where 9 has an inverse, so the true sum is recovered whenever it fits 26 bits. The weights
// prove that, if need be for each of several parts of the depth.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "providers/common/kernel_support.h"
#include "providers/int8/staging.h"
#include "providers/int8/winograd_weights.h"

namespace octet::int8 {
namespace {

constexpr int64_t kElements = kWinogradElements;

// Tuned on a 1.25 MB L2 cache, which holds a band's transformed input, its products for one panel,
// and the weights if they are small.
constexpr int64_t kResidentWeightBytes = 512 << 10;
constexpr int64_t kTilesWithResidentWeights = 18;
constexpr int64_t kTilesWithStreamedWeights = 49;

/// One vector of columns is bound by loading the inputs.
bool is_paired(const ProductShape& shape, const Kernels& kernels) {
  return kernels.paired && shape.output_channels > kernels.lanes;
}

/// What the methods cost, in the time of a vector instruction; good to about a tenth.
class Costs {
 public:
  Costs(const ProductShape& shape, const Kernels& kernels)
      : core_(kernels.paired ? kWideCore : kNarrowCore) {
    const auto count = [](int64_t whole, int64_t part = 1) {
      return static_cast<double>(divide_up(whole, part));
    };
    const double tiles = count(shape.batch) * count(shape.y.output, 4) * count(shape.x.output, 4);
    const double inputs = count(shape.input_channels);
    const double vectors = count(shape.output_channels, kernels.lanes);
    const double dot = kernels.gemm.depth == 4 ? 1 : 1.5;
    direct_ = count(shape.output_pixels()) * vectors * (9 * inputs / kernels.gemm.depth * dot + 6);
    const double weight_vectors = vectors * kElements * inputs / 2;
    const double products = tiles * weight_vectors * (is_paired(shape, kernels) ? 0.82 : dot);
    // Weights arrive from beyond L2 at about 3.5 bytes in that time.
    const double streaming = weight_vectors * kernels.lanes * 4 / 3.5;
    // The transforms' costs include their traffic through L2.
    const double transforms =
        tiles * (vectors * 330 + count(shape.input_channels, 2 * kernels.lanes) * 300);
    kept_ = std::max(products, streaming) + core_.not_hidden * std::min(products, streaming) +
            transforms;
    const double bands = std::ceil(tiles / kTilesWithStreamedWeights);
    remade_ = products + bands * weight_vectors * core_.remaking + transforms;
  }

  bool winograd_pays() const { return std::min(kept_, remade_) < core_.margin * direct_; }
  /// A small gain is not worth the memory.
  bool keeps_weights() const { return kept_ < 0.96 * remade_; }

 private:
  struct Core {
    double not_hidden;  ///< Of streaming and multiplying, the share of the lesser that adds time.
    double remaking;    ///< Of one vector of weights.
    double margin;
  };
  /// Fitted on a Zen 4.
  static constexpr Core kWideCore = {0.1, 3, 0.95};
  /// Streaming was fitted on a Xeon, and remaking with AVX2 on a Zen 4.
  static constexpr Core kNarrowCore = {0.3, 5, 0.92};

  Core core_;
  double direct_;
  double kept_;
  double remade_;
};

/// The window of 4x4 tiles, as a convolution with a 6x6 filter and a stride of 4.
WindowAxis tile_axis(const WindowAxis& axis) {
  return {axis.input, divide_up(axis.output, 4), 6, 4, 1, axis.pad};
}

class WinogradConv final : public Product {
 public:
  explicit WinogradConv(const ProductSpec& spec)
      : kernels_(spec.kernels),
        shape_(spec.shape),
        staging_{tile_axis(shape_.y), tile_axis(shape_.x), shape_.input_channels},
        tiles_(shape_.batch * staging_.y.output * staging_.x.output),
        input_stride_(round_up(shape_.input_channels, 2 * kernels_.lanes)),
        panels_(divide_up(shape_.output_channels, kernels_.word_gemm.panel)) {
    const int64_t weight_bytes = kElements * WinogradWeights::depth_of(shape_) *
                                 round_up(shape_.output_channels, kernels_.lanes) * 2;
    const bool kept = Costs(shape_, kernels_).keeps_weights();
    streams_weights_ = !kept || weight_bytes > kResidentWeightBytes;
    weights_ = spec.context.packed<WinogradWeights>(spec.filter.tensor,
                                                    fmt::format("int8 winograd {}", kept),
                                                    [&] { return WinogradWeights(spec, kept); });
    const int threads = useful_threads(
        spec.context, shape_.output_pixels() * shape_.depth() * shape_.output_channels);
    parallel_ = threads > 1;
    bands_ =
        divide_up(tiles_, streams_weights_ ? kTilesWithStreamedWeights : kTilesWithResidentWeights);
    const bool by_channels = streams_weights_ && bands_ < threads && panels_ >= threads;
    slices_ = by_channels ? panels_ : 1;
    if (!by_channels) bands_ = std::min(round_up(bands_, threads), tiles_);
    origins_.resize(divide_up(tiles_, bands_));
    std::iota(origins_.begin(), origins_.end(), 0);
  }

  std::string name() const override { return "winograd_4x4"; }

  size_t thread_scratch() const override {
    int64_t staged = 0;
    for (int64_t band = 0; is_staged() && band < bands_; ++band) {
      staged = std::max(staged, staging_.bytes_for(first_row(band), end_row(band)));
    }
    return staged_offset() + staged;
  }

  void run(const ProductRun& run) const override {
    StagedBands staged(run.args.pool.threads());
    const auto task = [&](int64_t index, int thread) {
      const int64_t band = index / slices_;
      const bool cold = streams_weights_ || staged.is_first(thread);
      std::byte* scratch = run.args.thread_scratch(thread);
      bool fresh = staged.advance(thread, band);
      if (fresh) transform_input(run, band, scratch);
      const Range slice = piece(panels_, slices_, index % slices_);
      for (int64_t panel = slice.begin; panel < slice.end; ++panel, fresh = false) {
        const int64_t channel = panel * kernels_.word_gemm.panel;
        for (int64_t part = 0; part < weights_->parts(); ++part)
          multiply(band, weights_->piece(channel, part), cold, fresh, scratch);
        transform_output(run.destination, band, channel, scratch);
      }
    };
    run_tasks(run.args.pool, parallel_, bands_ * slices_, task);
  }

 private:
  int64_t first_tile(int64_t band) const { return tiles_ * band / bands_; }
  int64_t first_row(int64_t band) const { return first_tile(band) / staging_.x.output; }
  int64_t end_row(int64_t band) const { return divide_up(first_tile(band + 1), staging_.x.output); }
  /// The last row of elements adds only to a tile's fourth row, which the image's last tiles may
  /// lack. This leaves those out where they end the band.
  int64_t tiles_with_fourth_row(int64_t band) const {
    const bool is_short = shape_.y.output % 4 != 0 && end_row(band) % staging_.y.output == 0;
    const int64_t end = is_short ? (end_row(band) - 1) * staging_.x.output : first_tile(band + 1);
    return std::max<int64_t>(end - first_tile(band), 0);
  }
  /// Whole vectors of channels are read, so a tail has to be read from a copy.
  bool is_staged() const { return input_stride_ != shape_.input_channels; }

  // Scratch holds the transformed input, its terms for paired products, the products, transformed
  // weights, sums for the general epilogue, and the padded input. The extra line in a tile's stride
  // spreads the tiles over the cache's sets.
  int64_t input_tile_stride() const { return kElements * input_stride_ + 32; }
  int64_t terms_stride() const { return round_up(std::ssize(origins_), kRowTermGroup); }
  int64_t product_tile_stride(int64_t width) const {
    return weights_->parts() * kElements * width + 16;
  }
  int64_t terms_offset() const {
    return round_up(std::ssize(origins_) * input_tile_stride() * 2, kAlignment);
  }
  int64_t products_offset() const {
    return terms_offset() + weights_->parts() * kElements * terms_stride() * 4;
  }
  int64_t weights_offset() const {
    return products_offset() + std::ssize(origins_) * product_tile_stride(kChannelPadding) * 4;
  }
  int64_t sums_offset() const { return weights_offset() + weights_->row_scratch(); }
  int64_t staged_offset() const {
    return sums_offset() + std::ssize(origins_) * 16 * kChannelPadding * 4;
  }

  /// Calls `visit(tile row, first column, tiles, index within the band)` for each stretch of the
  /// band that lies in one row of tiles.
  template <typename Visit>
  void for_each_stretch(int64_t band, const Visit& visit) const {
    const int64_t across = staging_.x.output;
    const int64_t first = first_tile(band);
    const int64_t end = first_tile(band + 1);
    for (int64_t tile = first, count = 0; tile < end; tile += count) {
      count = std::min(across - tile % across, end - tile);
      visit(tile / across, tile % across, count, tile - first);
    }
  }

  void transform_input(const ProductRun& run, int64_t band, std::byte* scratch) const {
    auto* padded = scratch_as<uint8_t>(scratch + staged_offset());
    if (is_staged()) staging_.copy(run, first_row(band), end_row(band), padded);
    WinogradInputArgs args{};
    args.pixel_stride = is_staged() ? shape_.input_channels : run.input.stride;
    args.width = is_staged() ? staging_.x.padded() : shape_.x.input;
    args.zero_point = run.input_zero_point;
    args.channels = shape_.input_channels;
    args.element_stride = input_stride_;
    args.tile_stride = input_tile_stride();
    const auto source_row = [&](int64_t row, int64_t tap) -> const uint8_t* {
      if (is_staged()) {
        const int64_t down = staging_.first_row_of(row) - staging_.first_row_of(first_row(band));
        return padded + (down + tap) * staging_.row_bytes();
      }
      const int64_t y = staging_.y.position(row % staging_.y.output, tap);
      if (y < 0 || y >= shape_.y.input) return nullptr;
      return from(run.input, (row / staging_.y.output * shape_.y.input + y) * shape_.x.input).data;
    };
    for_each_stretch(band, [&](int64_t row, int64_t column, int64_t count, int64_t index) {
      for (int tap = 0; tap < kWinogradSide; ++tap) args.rows[tap] = source_row(row, tap);
      args.first_column = 4 * column - (is_staged() ? 0 : shape_.x.pad);
      args.tiles = count;
      args.transformed = scratch_as<int16_t>(scratch) + index * input_tile_stride();
      kernels_.winograd_input(args);
    });
  }

  /// The input is `fresh` if no other panel has met it yet.
  void multiply(int64_t band, const WinogradWeights::Piece& piece, bool cold, bool fresh,
                std::byte* scratch) const {
    static constexpr int32_t kZeros[kChannelPadding] = {};
    Extent extent{first_tile(band + 1) - first_tile(band), piece.depth.size()};
    const DepthRun depth{0, static_cast<int32_t>(2 * extent.columns)};
    const int64_t steps = divide_up(extent.rows, kernels_.word_gemm.tile_rows) * extent.columns / 2;
    Rows<const int16_t> input{scratch_as<int16_t>(scratch) + piece.depth.begin,
                              input_tile_stride()};
    auto* terms =
        scratch_as<int32_t>(scratch + terms_offset()) + piece.part * kElements * terms_stride();
    Rows<int32_t> products{
        scratch_as<int32_t>(scratch + products_offset()) + piece.part * kElements * piece.width,
        product_tile_stride(piece.width)};
    const int16_t* weights = nullptr;
    for (int element = 0; element < kElements; ++element) {
      if (element == kElements - kWinogradSide) {
        extent.rows = tiles_with_fourth_row(band);
        if (extent.rows == 0) return;
      }
      if (element % kWinogradSide == 0) {
        weights = weights_->row(piece, element / kWinogradSide,
                                scratch_as<int16_t>(scratch + weights_offset()));
      }
      Prefetch prefetch;
      if (cold) {
        const std::span<const std::byte> next = weights_->needed_after(piece, element);
        prefetch = {next.data(), std::min<int64_t>(divide_up(std::ssize(next), steps), kAlignment)};
      }
      if (is_paired(shape_, kernels_)) {
        if (fresh) kernels_.paired->row_terms(input, extent, terms);
        kernels_.paired->multiply({input, extent, terms, weights, piece.columns,
                                   weights_->column_terms(piece, element), products, prefetch.start,
                                   prefetch.step});
      } else {
        kernels_.word_gemm.run({.input = reinterpret_cast<const uint8_t*>(input.data),
                                .pixel_bytes = input.stride * 2,
                                .origins = origins_.data(),
                                .origin_base = 0,
                                .rows = extent.rows,
                                .runs = &depth,
                                .run_count = 1,
                                .weights = weights,
                                .bias = kZeros,
                                .columns = piece.columns,
                                .output = {nullptr, {}, products.data, products.stride},
                                .prefetch = prefetch});
      }
      input.data += input_stride_;
      terms += terms_stride();
      weights += piece.element_words();
      products.data += piece.width;
    }
  }

  void transform_output(const Destination& destination, int64_t band, int64_t channel,
                        std::byte* scratch) const {
    const int columns = weights_->piece(channel, 0).columns;
    const int64_t width = round_up(columns, kernels_.lanes);
    const auto* products = reinterpret_cast<const int32_t*>(scratch + products_offset());
    auto* sums = reinterpret_cast<int32_t*>(scratch + sums_offset());
    const bool direct = destination.epilogue.direct;
    for_each_stretch(band, [&](int64_t row, int64_t column, int64_t count, int64_t index) {
      const int64_t y = row % staging_.y.output * 4;
      const int64_t pixel =
          (row / staging_.y.output * shape_.y.output + y) * shape_.x.output + 4 * column;
      const int64_t height = std::min<int64_t>(4, shape_.y.output - y);
      const int64_t pixels = std::min(4 * count, shape_.x.output - 4 * column);
      kernels_.winograd_output({products + index * product_tile_stride(width), width,
                                product_tile_stride(width), weights_->parts(), count, height,
                                pixels, direct ? shape_.x.output : pixels,
                                destination.epilogue.bias.data() + channel, columns,
                                direct ? destination.bytes_at(pixel, channel)
                                       : SumOutput{nullptr, {}, sums, kChannelPadding}});
      for (int64_t i = 0; i < height; ++i) {
        const Block block{pixel + i * shape_.x.output, channel, {pixels, columns}};
        if (!direct)
          destination.finish(block, {sums + i * pixels * kChannelPadding, kChannelPadding});
        destination.finish_bytes(block);
      }
    });
  }

  const Kernels& kernels_;
  ProductShape shape_;
  Staging staging_;
  int64_t tiles_;
  int64_t input_stride_;
  int64_t panels_;
  std::shared_ptr<const WinogradWeights> weights_;
  std::vector<int32_t> origins_;
  int64_t bands_ = 1;
  int64_t slices_ = 1;
  bool parallel_ = false;
  bool streams_weights_ = false;
};

}  // namespace

std::unique_ptr<Product> make_winograd_conv(const ProductSpec& spec) {
  const ProductShape& shape = spec.shape;
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (shape.groups != 1 || !suits(shape.y) || !suits(shape.x) || !spec.filter.zero_points.empty() ||
      !spec.kernels.word_gemm.run || !Costs(shape, spec.kernels).winograd_pays()) {
    return nullptr;
  }
  return std::make_unique<WinogradConv>(spec);
}

}  // namespace octet::int8
