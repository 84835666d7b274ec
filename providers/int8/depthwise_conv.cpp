// Packs and schedules a depthwise convolution for the kernel that `DepthwiseArgs` describes.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "providers/int8/product.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"

namespace octet::int8 {
namespace {

/// The output of one task, which its table stage then finds in the L1 cache or close to it.
constexpr int64_t kBandBytes = 32 << 10;
/// An output costs about as much as this many of a dense layer's multiply-adds.
constexpr int64_t kCostPerOutput = 32;

/// Channels that one kernel call computes.
struct ChannelBlock {
  int64_t first;
  int count;
  int fold;
};

std::vector<ChannelBlock> channel_blocks(int64_t channels, int lanes) {
  const int width = 4 * lanes;
  std::vector<ChannelBlock> blocks;
  for (int64_t first = 0; first < channels; first += width) {
    const int count = static_cast<int>(std::min<int64_t>(width, channels - first));
    int fold = 1;
    while (width / fold > 16 && count <= width / fold / 2) fold *= 2;
    blocks.push_back({first, count, fold});
  }
  return blocks;
}

/// A signal comes as rows of one pixel, but the kernel's loops run along a row.
ProductShape with_long_rows(ProductShape shape) {
  if (shape.x.padded() == 1 && shape.x.input == 1 && shape.x.pad == 0) std::swap(shape.x, shape.y);
  return shape;
}

class DepthwiseConv final : public Product {
 public:
  explicit DepthwiseConv(const ProductSpec& spec)
      : kernels_(spec.kernels),
        shape_(with_long_rows(spec.shape)),
        direct_(spec.epilogue.direct),
        blocks_(channel_blocks(shape_.output_channels, kernels_.lanes)) {
    const int depth = kernels_.gemm.depth;
    const WindowAxis& y = shape_.y;
    common_.input_height = y.input;
    common_.input_width = shape_.x.input;
    common_.output_width = shape_.x.output;
    common_.kernel_width = shape_.x.kernel;
    common_.stride_y = y.stride;
    common_.stride_x = shape_.x.stride;
    common_.dilation_y = y.dilation;
    common_.dilation_x = shape_.x.dilation;
    common_.pad_top = y.pad;
    common_.pad_left = shape_.x.pad;
    common_.row_groups = divide_up(y.kernel, depth);
    // The rows that a filter leaves unused in its last group serve a second output row.
    const bool spare_rows = y.dilation == 1 && y.kernel + y.stride <= common_.row_groups * depth;
    common_.terms = depth == 2 ? 1 : terms_needed(spec.filter);
    common_.slides = kernels_.depthwise_slides && !(direct_ && spec.epilogue.gate) &&
                     common_.terms == 1 && y.kernel == 3 && shape_.x.kernel == 3 &&
                     shape_.x.dilation == 1 && shape_.x.stride <= 2;
    common_.pass_rows = spare_rows && !common_.slides ? 2 : 1;
    block_bytes_ = common_.pass_rows * common_.terms * common_.row_groups * shape_.x.kernel * 16 *
                   kernels_.lanes;

    weights_ = spec.context.packed<std::shared_ptr<std::byte>>(
        spec.filter.tensor,
        fmt::format("int8 depthwise {} {} {} {} {}", direct_, common_.pass_rows, y.kernel, y.stride,
                    spec.filter.recipe()),
        [&] { return pack(spec.filter); });
    bias_ = in_kernel_order(spec.epilogue.bias);
    multipliers_ = in_kernel_order(spec.epilogue.multipliers);
    if (direct_ && spec.epilogue.gate) {
      gate_ = spec.epilogue.gate;
      for (auto* values : gate_->arrays()) {
        const AlignedVector<int32_t> ordered = in_kernel_order(*values);
        values->assign(ordered.begin(), ordered.end());
      }
    }
    plan_tasks(spec.context);
  }

  std::string name() const override { return "depthwise"; }

  size_t thread_scratch() const override {
    const int64_t sums = direct_ ? 0 : band_rows_ * shape_.x.output * 16 * kernels_.lanes;
    return interleaved_bytes() + sums;
  }

  void run(const ProductRun& run) const override {
    const int64_t bands = divide_up(shape_.y.output, band_rows_);
    const auto task = [&](int64_t index, int thread) {
      const int64_t band = index / slices_;
      run_slice(run, band / bands, band % bands * band_rows_, index % slices_,
                run.args.thread_scratch(thread));
    };
    const int64_t tasks = shape_.batch * bands * slices_;
    run_tasks(run.args.pool, parallel_, tasks, task);
  }

 private:
  int64_t interleaved_bytes() const {
    return common_.row_groups * shape_.x.padded() * 16 * kernels_.lanes;
  }

  int terms_needed(const Filter& filter) const {
    int terms = 1;
    for (int64_t channel = 0; channel < std::ssize(filter.zero_points); ++channel) {
      for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
        const int weight = filter.at(channel, tap) - filter.zero_point(channel);
        while (weight > 127 * terms || weight < -128 * terms) ++terms;
      }
    }
    return terms;
  }

  /// The channel in each of the 4 * lanes places of a block's sums, or -1.
  int64_t channel_at(const ChannelBlock& block, int place) const {
    const int lanes = kernels_.lanes;
    const int byte = direct_ ? packed_channel(place / lanes, place % lanes) : place;
    const int within = byte % (4 * lanes / block.fold);
    return within < block.count ? block.first + within : -1;
  }

  template <typename T>
  AlignedVector<T> in_kernel_order(const std::vector<T>& values) const {
    AlignedVector<T> ordered;
    for (const ChannelBlock& block : blocks_) {
      for (int place = 0; place < 4 * kernels_.lanes; ++place) {
        const int64_t channel = channel_at(block, place);
        ordered.push_back(channel < 0 ? T{} : values[channel]);
      }
    }
    return ordered;
  }

  std::shared_ptr<std::byte> pack(const Filter& filter) const {
    const int places = 4 * kernels_.lanes;
    std::shared_ptr<std::byte> memory = allocate_weights(blocks_.size() * block_bytes_);
    for (size_t b = 0; b < blocks_.size(); ++b) {
      for (int place = 0; place < places; ++place) {
        const int64_t channel = channel_at(blocks_[b], place);
        if (channel >= 0)
          pack_channel(filter, channel, memory.get() + b * block_bytes_ + place * 4);
      }
    }
    return memory;
  }

  void pack_channel(const Filter& filter, int64_t channel, std::byte* lane) const {
    const int depth = kernels_.gemm.depth;
    const int64_t width = shape_.x.kernel;
    for (int64_t tap = 0; tap < shape_.taps(); ++tap) {
      for (int r = 0; r < common_.pass_rows; ++r) {
        const int64_t row = tap / width + r * shape_.y.stride;
        int left = filter.at(channel, tap) - filter.zero_point(channel);
        for (int term = 0; term < common_.terms; ++term) {
          const auto part = static_cast<int16_t>(depth == 2 ? left : std::clamp(left, -128, 127));
          left -= part;
          const int64_t group = (r * common_.terms + term) * common_.row_groups + row / depth;
          std::memcpy(lane + (group * width + tap % width) * 16 * kernels_.lanes +
                          row % depth * (4 / depth),
                      &part, 4 / depth);
        }
      }
    }
  }

  /// Large maps are cut into bands of rows, and small ones into slices of channels.
  void plan_tasks(const Target& context) {
    const int64_t height = shape_.y.output;
    const int64_t row_bytes = shape_.x.output * shape_.output_channels;
    const int threads = useful_threads(context, shape_.batch * height * row_bytes * kCostPerOutput);
    parallel_ = threads > 1;
    const int64_t unit = int64_t{common_.pass_rows} * blocks_.back().fold;
    const int64_t blocks = std::ssize(blocks_);
    const int64_t block_row_bytes = shape_.x.output * 4 * kernels_.lanes * (direct_ ? 1 : 4);
    // Threads share rows where they can, as they did in the layer that made the input.
    const bool shares_rows = parallel_ && shape_.batch * height >= 3 * threads;
    if (height == 1 ||
        (height * block_row_bytes <= kBandBytes / 2 && blocks >= 2 * threads && !shares_rows)) {
      band_rows_ = height;
      slices_ = std::min(blocks, round_up(divide_up(height * row_bytes, kBandBytes), threads));
      return;
    }
    const int64_t most =
        std::max(kBandBytes / std::max(row_bytes, block_row_bytes) / unit, int64_t{1}) * unit;
    const int64_t bands = round_up(divide_up(height, most), shape_.batch >= threads ? 1 : threads);
    band_rows_ = round_up(divide_up(height, bands), unit);
  }

  void run_slice(const ProductRun& run, int64_t image, int64_t row, int64_t slice,
                 std::byte* scratch) const {
    DepthwiseArgs args = common_;
    args.first_row = row;
    args.end_row = std::min(row + band_rows_, shape_.y.output);
    args.input_zero_point = run.input_zero_point;
    args.scratch = scratch;
    const int64_t places = 4 * kernels_.lanes;
    const int64_t pixel = (image * shape_.y.output + row) * shape_.x.output;
    const int64_t pixels = (args.end_row - row) * shape_.x.output;
    const uint8_t* input =
        run.input.data + image * shape_.y.input * shape_.x.input * run.input.stride;
    auto* sums = reinterpret_cast<int32_t*>(scratch + interleaved_bytes());

    const int64_t first = std::ssize(blocks_) * slice / slices_;
    const int64_t end = std::ssize(blocks_) * (slice + 1) / slices_;
    for (int64_t b = first; b < end; ++b) {
      const ChannelBlock& block = blocks_[b];
      args.input = {input + block.first, run.input.stride};
      args.channels = block.count;
      args.fold = block.fold;
      args.weights = weights_->get() + b * block_bytes_;
      args.bias = bias_.data() + b * places;
      if (direct_) {
        args.output = run.destination.bytes_at(pixel, block.first);
        args.output.multipliers = multipliers_.data() + b * places;
        if (gate_) args.output.gate = gate_->from_channel(b * places);
      } else {
        args.output = {nullptr, {}, sums, places / block.fold};
      }
      kernels_.depthwise(args);
      if (!direct_) {
        run.destination.finish({pixel, block.first, {pixels, block.count}},
                               {sums, args.output.stride});
      }
    }
    const int64_t columns = blocks_[end - 1].first + blocks_[end - 1].count - blocks_[first].first;
    run.destination.finish_bytes({pixel, blocks_[first].first, {pixels, columns}});
  }

  const Kernels& kernels_;
  ProductShape shape_;
  bool direct_;
  std::vector<ChannelBlock> blocks_;
  DepthwiseArgs common_{};
  int64_t block_bytes_ = 0;
  std::shared_ptr<const std::shared_ptr<std::byte>> weights_;
  AlignedVector<int32_t> bias_;
  AlignedVector<float> multipliers_;
  std::optional<Gate> gate_;
  int64_t band_rows_ = 1;
  int64_t slices_ = 1;
  bool parallel_ = false;
};

}  // namespace

std::unique_ptr<Product> make_depthwise_conv(const ProductSpec& spec) {
  if (!spec.shape.depthwise()) return nullptr;
  return std::make_unique<DepthwiseConv>(spec);
}

}  // namespace octet::int8
