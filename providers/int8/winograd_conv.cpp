// 3x3 convolution by Winograd F(4, 3) in 16-bit integers: a quarter of the multiplies, and exact.
//
// The weight transform G has denominators up to 24, so it is scaled by 24 on each side and every
// result comes out times 576 = 64 * 9. Sums wrap modulo 2^32, where 9 has an inverse, so the true
// sum is recovered whenever it fits 26 bits; the weights prove that when they are packed. G's last
// row is scaled by 6 only, to keep transformed weights within 16 bits, and the output transform
// makes up the 4.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "providers/int8/staging.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"

namespace octet::int8 {
namespace {

constexpr int64_t kElements = 36;

// Tuned on a 1.25 MB L2 cache, which holds a band's transformed input, its products for one panel,
// and the weights if they are small.
constexpr int64_t kResidentWeightBytes = 512 << 10;
constexpr int64_t kTilesWithResidentWeights = 18;
constexpr int64_t kTilesWithStreamedWeights = 49;

std::array<int, 6> transform_weights(int a, int b, int c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c};
}

bool sums_fit_26_bits(const FilterSums& sums) {
  for (size_t i = 0; i < sums.total.size(); ++i) {
    const int64_t larger_sign = (sums.magnitude[i] + std::abs(sums.total[i])) / 2;
    if (255 * larger_sign >= 1 << 25) return false;
  }
  return true;
}

/// Compares the two methods in vector instructions. The transforms' costs include their traffic
/// through L2, and weights arrive from beyond it at about 3.5 bytes in an instruction's time.
bool beats_direct(const ProductShape& shape, const Kernels& kernels) {
  if (!kernels.word_gemm.run) return false;
  const auto tiles = static_cast<double>(shape.batch * divide_up(shape.y.output, 4) *
                                         divide_up(shape.x.output, 4));
  const auto inputs = static_cast<double>(shape.input_channels);
  const auto vectors = static_cast<double>(divide_up(shape.output_channels, kernels.lanes));
  const auto input_vectors =
      static_cast<double>(divide_up(shape.input_channels, 2 * kernels.lanes));
  const double dot = kernels.gemm.depth == 4 ? 1 : 1.5;
  const double direct = static_cast<double>(shape.output_pixels()) * vectors *
                        (9 * inputs / kernels.gemm.depth * dot + 6);
  const double products = tiles * vectors * kElements * inputs / 2 * dot;
  const double streaming = vectors * kernels.lanes * kElements * inputs * 2 / 3.5;
  const double overlapped = std::max(products, streaming) + 0.3 * std::min(products, streaming);
  return overlapped + tiles * (vectors * 350 + input_vectors * 400) < 0.92 * direct;
}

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
        depth_(round_up(shape_.input_channels, 2)),
        input_stride_(round_up(shape_.input_channels, 2 * kernels_.lanes)),
        panels_(divide_up(shape_.output_channels, kernels_.word_gemm.panel)),
        depth_run_{0, static_cast<int32_t>(2 * depth_)} {
    weights_ = spec.context.packed<std::shared_ptr<std::byte>>(spec.filter.tensor, "int8 winograd",
                                                               [&] { return pack(spec.filter); });
    const int threads = useful_threads(
        spec.context, shape_.output_pixels() * shape_.depth() * shape_.output_channels);
    parallel_ = threads > 1;
    streams_weights_ = weight_bytes(shape_.output_channels) > kResidentWeightBytes;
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
    for (int64_t band = 0; band < bands_; ++band) {
      staged = std::max(staged, staging_.bytes_for(first_row(band), end_row(band)));
    }
    return staged_offset() + staged;
  }

  void run(const ProductRun& run) const override {
    StagedBands staged(run.args.pool.threads());
    const auto task = [&](int64_t index, int thread) {
      const int64_t band = index / slices_;
      const int64_t slice = index % slices_;
      const bool cold = streams_weights_ || staged.is_first(thread);
      std::byte* scratch = run.args.thread_scratch(thread);
      if (staged.advance(thread, band)) transform_input(run, band, scratch);
      for (int64_t panel = panels_ * slice / slices_; panel < panels_ * (slice + 1) / slices_;
           ++panel) {
        const int64_t channel = panel * kernels_.word_gemm.panel;
        multiply(band, channel, cold, scratch);
        transform_output(run.destination, band, channel, scratch);
      }
    };
    run_tasks(run.args.pool, parallel_, bands_ * slices_, task);
  }

 private:
  int64_t first_tile(int64_t band) const { return tiles_ * band / bands_; }
  int64_t first_row(int64_t band) const { return first_tile(band) / staging_.x.output; }
  int64_t end_row(int64_t band) const { return divide_up(first_tile(band + 1), staging_.x.output); }
  int columns_from(int64_t channel) const {
    return static_cast<int>(
        std::min<int64_t>(kernels_.word_gemm.panel, shape_.output_channels - channel));
  }
  int64_t weight_bytes(int64_t columns) const {
    return kElements * depth_ * round_up(columns, kernels_.lanes) * 2;
  }

  // Scratch holds the transformed input, the products, sums for the general epilogue, and the
  // padded input. The extra line in a tile's stride spreads the tiles over the cache's sets.
  int64_t input_tile_stride() const { return kElements * input_stride_ + 32; }
  int64_t product_tile_stride(int64_t width) const { return kElements * width + 16; }
  int64_t products_offset() const {
    return round_up(std::ssize(origins_) * input_tile_stride() * 2, kAlignment);
  }
  int64_t sums_offset() const {
    return products_offset() + std::ssize(origins_) * product_tile_stride(kChannelPadding) * 4;
  }
  int64_t staged_offset() const {
    return sums_offset() + std::ssize(origins_) * 16 * kChannelPadding * 4;
  }

  std::shared_ptr<std::byte> pack(const Filter& filter) const {
    std::shared_ptr<std::byte> memory = allocate_weights(weight_bytes(shape_.output_channels));
    for (int64_t first = 0; first < shape_.output_channels; first += kernels_.word_gemm.panel) {
      const int64_t width = round_up(columns_from(first), kernels_.lanes);
      auto* panel = reinterpret_cast<int16_t*>(memory.get() + weight_bytes(first));
      for (int64_t pair = 0; pair < depth_; pair += 2) {
        // Gathered here first: the 36 places in the panel would share one set of the cache.
        int16_t gathered[kElements][2 * kChannelPadding] = {};
        for (int column = 0; column < columns_from(first); ++column) {
          for (int64_t input = pair; input < std::min(pair + 2, shape_.input_channels); ++input) {
            transform_filter(filter, first + column, input, &gathered[0][2 * column + input % 2]);
          }
        }
        for (int64_t element = 0; element < kElements; ++element) {
          std::copy_n(gathered[element], 2 * width, panel + (element * depth_ + pair) * width);
        }
      }
    }
    return memory;
  }

  static void transform_filter(const Filter& filter, int64_t output, int64_t input, int16_t* out) {
    std::array<int, 6> columns[3];
    for (int x = 0; x < 3; ++x) {
      const int64_t top = input * 9 + x;
      columns[x] = transform_weights(filter.at(output, top), filter.at(output, top + 3),
                                     filter.at(output, top + 6));
    }
#pragma GCC unroll 6
    for (int y = 0; y < 6; ++y) {
      const auto row = transform_weights(columns[0][y], columns[1][y], columns[2][y]);
#pragma GCC unroll 6
      for (int x = 0; x < 6; ++x)
        out[(y * 6 + x) * 2 * kChannelPadding] = static_cast<int16_t>(row[x]);
    }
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
    auto* padded = reinterpret_cast<uint8_t*>(scratch + staged_offset());
    staging_.copy(run, first_row(band), end_row(band), padded);
    const int64_t channels = shape_.input_channels;
    for_each_stretch(band, [&](int64_t row, int64_t column, int64_t count, int64_t index) {
      const int64_t down = staging_.first_row_of(row) - staging_.first_row_of(first_row(band));
      kernels_.winograd_input(
          {{padded + down * staging_.row_bytes() + 4 * column * channels, channels},
           staging_.row_bytes(),
           channels,
           count,
           reinterpret_cast<int16_t*>(scratch) + index * input_tile_stride(),
           input_stride_,
           input_tile_stride()});
    });
  }

  void multiply(int64_t band, int64_t channel, bool cold, std::byte* scratch) const {
    static constexpr int32_t kZeros[kChannelPadding] = {};
    GemmArgs gemm{};
    gemm.pixel_bytes = input_tile_stride() * 2;
    gemm.origins = origins_.data();
    gemm.rows = first_tile(band + 1) - first_tile(band);
    gemm.runs = &depth_run_;
    gemm.run_count = 1;
    gemm.bias = kZeros;
    gemm.columns = columns_from(channel);
    const int64_t width = round_up(gemm.columns, kernels_.lanes);
    const int64_t element_bytes = depth_ * width * 2;
    const int64_t tiles = divide_up(gemm.rows, kernels_.word_gemm.tile_rows);
    const int64_t step = std::min<int64_t>(divide_up(width * 4, tiles), kAlignment);
    const std::byte* weights = weights_->get() + weight_bytes(channel);
    auto* products = reinterpret_cast<int32_t*>(scratch + products_offset());
    for (int64_t element = 0; element < kElements; ++element, weights += element_bytes) {
      gemm.input = reinterpret_cast<const uint8_t*>(scratch) + element * input_stride_ * 2;
      gemm.weights = weights;
      gemm.output = {nullptr, {}, products + element * width, product_tile_stride(width)};
      if (cold) gemm.prefetch = {weights + element_bytes, step};
      kernels_.word_gemm.run(gemm);
    }
  }

  void transform_output(const Destination& destination, int64_t band, int64_t channel,
                        std::byte* scratch) const {
    const int columns = columns_from(channel);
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
                                product_tile_stride(width), count, height, pixels,
                                direct ? shape_.x.output : pixels,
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
  int64_t depth_;
  int64_t input_stride_;
  int64_t panels_;
  DepthRun depth_run_;
  std::shared_ptr<const std::shared_ptr<std::byte>> weights_;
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
      !beats_direct(shape, spec.kernels) || !sums_fit_26_bits(spec.sums)) {
    return nullptr;
  }
  return std::make_unique<WinogradConv>(spec);
}

}  // namespace octet::int8
