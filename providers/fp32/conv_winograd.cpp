// 3x3 convolution by Winograd's F(4x4, 3x3): a quarter of the multiplications, for weights four
// times the size. A task transforms a block of tiles, multiplies at each of the 36 points, and
// transforms the products back, one panel of output channels at a time.

#include <fmt/core.h>

#include "providers/fp32/conv.h"

namespace octet::fp32 {
namespace {

/// With fewer tiles in an image, fetching the larger weights takes longer than the method saves.
constexpr int64_t kLeastTiles = 12;
/// With fewer channels, the transforms do.
constexpr int64_t kLeastChannels = 16;
constexpr int64_t kWidestVector = 16;
/// Tiles in a task. Small weights stay cached, and then so should a task's own data; larger ones
/// are fetched by every task.
constexpr int64_t kTilesForSmallWeights = 18;
constexpr int64_t kTilesForLargeWeights = 54;
constexpr int64_t kSmallWeights = 160 << 10;
/// With no more tiles than this, fetching large transformed filters takes about as long as making
/// them. They are then stored as they are, in a quarter of the memory, and transformed at each run.
constexpr int64_t kTilesForLateFilters = 24;
constexpr int64_t kLargeWeights = 1 << 20;
/// The input channels whose filters are transformed at a time.
constexpr int64_t kLateChannels = 32;
constexpr int64_t kTaps = 9;
/// Keeps the 36 rows of a tile out of the same cache set.
constexpr int64_t kSkew = 16;

int64_t tiles_along(const WindowAxis& axis) { return divide_up(axis.output, kWinogradOutput); }

/// Each panel holds a matrix for each point.
std::shared_ptr<const PackedFloats> transform_filters(Target& context, const Conv& conv,
                                                      const FilterMatrices& filters,
                                                      const Panels& panels) {
  const Routines& routines = routines_for(context);
  const std::string recipe = fmt::format("fp32 winograd {}", conv.groups);
  return context.packed<PackedFloats>(conv.weights, recipe, [&] {
    PackedFloats packed(panels.size());
    AlignedVector<float> taps(conv.window.taps() * filters.input_channels() * routines.panel_width);
    AlignedVector<float> scratch(filters.scratch_size());
    for (int64_t i = 0; i < panels.count(); ++i) {
      const int64_t size = filters.input_channels() * panels[i].width;
      filters.pack(conv.weights.values<float>().data(), panels[i], scratch.data(), taps.data());
      routines.winograd_filters({taps.data(), size}, size,
                                {packed.data() + panels[i].offset, size});
    }
    return packed;
  });
}

class WinogradConv final : public Kernel {
 public:
  WinogradConv(Target& context, const Conv& conv, const Epilogue& epilogue, FilterMatrices filters)
      : routines_(routines_for(context)),
        window_(conv.window),
        channels_(filters.input_channels()),
        padded_channels_(round_up(channels_, routines_.lanes)),
        zeros_(channels_),
        epilogue_(epilogue),
        panels_(routines_, kWinogradPoints * channels_, filters.output_channels(),
                filters.groups()),
        tiles_(conv.batch * tiles_along(window_.y) * tiles_along(window_.x)),
        late_filters_(tiles_ <= kTilesForLateFilters && panels_.size() > kLargeWeights),
        weights_(late_filters_ ? pack_filters(context, conv, filters)
                               : transform_filters(context, conv, filters, panels_)) {
    const int threads = context.threads();
    const bool small = panels_.size() / filters.groups() <= kSmallWeights;
    blocks_ = divide_up(tiles_, small ? kTilesForSmallWeights : kTilesForLargeWeights);
    if (blocks_ < threads && !small) {
      panel_pieces_ = std::min(divide_up(threads, blocks_), panels_.count());
    }
    if (panel_pieces_ == 1) blocks_ = std::min(round_up(blocks_, threads), tiles_);
    // Groups share nothing, so taking them one by one keeps each one's weights cached.
    if (filters.groups() > 1 && panels_.size() > kSmallWeights) panel_pieces_ = filters.groups();
    const int64_t most_tiles = divide_up(tiles_, blocks_);
    input_stride_ = most_tiles * padded_channels_ + kSkew;
    product_stride_ = most_tiles * panels_[0].width + kSkew;
    filter_stride_ = late_filters_ ? kLateChannels * panels_[0].width + kSkew : 0;
    needs.thread_scratch =
        kWinogradPoints * (input_stride_ + product_stride_ + filter_stride_) * sizeof(float);
  }

  void run(const KernelArgs& args) const override {
    args.pool.parallel_for(panel_pieces_ * blocks_, [&](int64_t task, int thread) {
      const Range tiles = piece(tiles_, blocks_, task % blocks_);
      const Range panels = piece(panels_.count(), panel_pieces_, task / blocks_);
      auto* inputs = scratch_as<float>(args.thread_scratch(thread));
      float* products = inputs + kWinogradPoints * input_stride_;
      int64_t group = -1;
      for (int64_t p = panels.begin; p < panels.end; ++p) {
        const Panel panel = panels_[p];
        if (panel.group != group) transform_inputs(args, tiles, group = panel.group, inputs);
        const Panel next = panels_[p + 1 < panels.end ? p + 1 : panels.begin];
        if (late_filters_) {
          transform_and_multiply(inputs, tiles.size(), panel, next, products);
        } else {
          multiply_points(inputs, tiles.size(), panel, next, products);
        }
        transform_outputs(args, tiles, panel, products);
      }
    });
  }

 private:
  /// The first output pixel of a tile.
  struct Corner {
    int64_t image;
    int64_t row;
    int64_t column;
  };

  Corner corner_of(int64_t tile) const {
    const int64_t across = tiles_along(window_.x);
    const int64_t down = tiles_along(window_.y);
    return {tile / across / down, tile / across % down * kWinogradOutput,
            tile % across * kWinogradOutput};
  }

  void transform_inputs(const KernelArgs& args, Range tiles, int64_t group, float* inputs) const {
    const auto& [y, x] = window_;
    const Rows<const float> in = from(pixels_of(args.inputs[0]), 0, group * channels_);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, inputs += padded_channels_) {
      const Corner corner = corner_of(tile);
      const float* pixels[kWinogradPoints];
      for (int64_t i = 0; i < kWinogradInput; ++i) {
        const int64_t row = y.start(corner.row) + i;
        for (int64_t j = 0; j < kWinogradInput; ++j) {
          const int64_t column = x.start(corner.column) + j;
          const bool inside = row >= 0 && row < y.input && column >= 0 && column < x.input;
          const int64_t pixel = (corner.image * y.input + row) * x.input + column;
          pixels[i * kWinogradInput + j] = inside ? in.data + pixel * in.stride : zeros_.data();
        }
      }
      routines_.winograd_input(pixels, channels_, {inputs, input_stride_});
    }
  }

  void multiply_points(const float* inputs, int64_t tiles, const Panel& panel, const Panel& next,
                       float* products) const {
    const float* rows[kMaxProductRows];
    for (int64_t tile = 0; tile < tiles; ++tile) rows[tile] = inputs + tile * padded_channels_;
    const int64_t size = channels_ * panel.width;
    PanelProduct job{.rows = rows, .runs = whole_row(channels_), .extent = {tiles, panel.columns}};
    job.upcoming = weights_->data() + panel.offset;
    job.upcoming_size = size;
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      job.row_offset = point * input_stride_;
      job.out = {products + point * product_stride_, panel.width};
      job.weights = job.upcoming;
      job.upcoming =
          point + 1 < kWinogradPoints ? job.weights + size : weights_->data() + next.offset;
      routines_.multiply(job);
    }
  }

  /// `multiply_points` for late filters. It gives the same bits.
  void transform_and_multiply(const float* inputs, int64_t tiles, const Panel& panel,
                              const Panel& next, float* products) const {
    const float* rows[kTilesForLateFilters];
    for (int64_t tile = 0; tile < tiles; ++tile) rows[tile] = inputs + tile * padded_channels_;
    const Rows<float> filters{products + kWinogradPoints * product_stride_, filter_stride_};
    constexpr int64_t kPointsPerTap = kWinogradPoints / kTaps;
    const auto taps_of = [&](const Panel& which, int64_t channel) {
      return Rows<const float>{
          weights_->data() + which.offset / kPointsPerTap + channel * which.width,
          channels_ * which.width};
    };
    for (int64_t first = 0; first < channels_; first += kLateChannels) {
      const int64_t count = std::min(kLateChannels, channels_ - first);
      routines_.winograd_filters(taps_of(panel, first), count * panel.width, filters);
      const Rows<const float> upcoming =
          first + count < channels_ ? taps_of(panel, first + count) : taps_of(next, 0);
      PanelProduct job{.rows = rows, .runs = whole_row(count), .extent = {tiles, panel.columns}};
      job.upcoming_size = count * panel.width / kPointsPerTap;
      for (int64_t point = 0; point < kWinogradPoints; ++point) {
        job.row_offset = point * input_stride_ + first;
        job.weights = from(filters, point).data;
        job.out = {products + point * product_stride_, panel.width};
        job.start = first > 0 ? readable(job.out) : Rows<const float>{};
        job.upcoming =
            from(upcoming, point / kPointsPerTap, point % kPointsPerTap * job.upcoming_size).data;
        routines_.multiply(job);
      }
    }
  }

  void transform_outputs(const KernelArgs& args, Range tiles, const Panel& panel,
                         const float* products) const {
    const auto& [y, x] = window_;
    const Finish finish = epilogue_.finish(args);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile, products += panel.width) {
      const Corner corner = corner_of(tile);
      const int64_t pixel = (corner.image * y.output + corner.row) * x.output + corner.column;
      routines_.winograd_output({
          .products = {products, product_stride_},
          .channels = panel.columns,
          .pixels = {std::min(kWinogradOutput, y.output - corner.row),
                     std::min(kWinogradOutput, x.output - corner.column)},
          .image_width = x.output,
          .bias = epilogue_.bias() + panel.column,
          .finish = from(finish, pixel, panel.column),
          .out = from(writable_pixels_of(args.outputs[0]), pixel, panel.column),
      });
    }
  }

  const Routines& routines_;
  PlaneWindow window_;
  int64_t channels_;  ///< Of the input, in one group.
  int64_t padded_channels_;
  std::vector<float> zeros_;
  const Epilogue& epilogue_;
  Panels panels_;
  int64_t tiles_;
  bool late_filters_;
  std::shared_ptr<const PackedFloats> weights_;
  int64_t blocks_ = 1;
  int64_t panel_pieces_ = 1;
  int64_t input_stride_ = 0;  ///< From point to point in a task's scratch memory.
  int64_t product_stride_ = 0;
  int64_t filter_stride_ = 0;
};

}  // namespace

bool winograd_pays(const Conv& conv) {
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 &&
           axis.output >= kWinogradOutput;
  };
  const auto& [y, x] = conv.window;
  return fits(y) && fits(x) && tiles_along(y) * tiles_along(x) >= kLeastTiles &&
         conv.input_channels * groups_in_vector(conv, kWidestVector) >= kLeastChannels;
}

std::unique_ptr<Kernel> bind_winograd_conv(Target& target, const Conv& conv,
                                           const Epilogue& epilogue) {
  return std::make_unique<WinogradConv>(target, conv, epilogue,
                                        FilterMatrices(routines_for(target), conv));
}

}  // namespace octet::fp32
