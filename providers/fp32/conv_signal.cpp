// Convolution along one long axis by Winograd's method, with about half of the multiplications. A
// filter of three taps gives six outputs a tile. A longer one gives four, and is cut into pieces of
// four taps, of which the last may have five: each piece meets the next tile's input, so the pieces
// add up in one product. A dilated convolution is a plain one on each phase of the signal.

#include "providers/fp32/conv.h"

namespace octet::fp32 {
namespace {

/// With fewer outputs, in all or in a phase, fetching the larger weights or filling out the tiles
/// takes longer than the method saves. With fewer channels, the transforms do.
constexpr int64_t kLeastOutputs = 96;
constexpr int64_t kLeastPhaseOutputs = 24;
constexpr int64_t kLeastChannels = 16;
/// Three taps become eight weights, which is worth the memory only for a small filter.
constexpr int64_t kMostShortFilters = 64 << 10;
/// Tiles in a task. Small weights stay cached, and then so should a task's own data.
constexpr int64_t kTilesForSmallWeights = 48;
constexpr int64_t kTilesForLargeWeights = 144;
constexpr int64_t kSmallWeights = 64 << 10;
constexpr int64_t kMostPhases = 6;
/// Larger filters are transformed by each task, so that they are held only as a direct convolution
/// reads them.
constexpr int64_t kMostEarlyFilters = 128 << 10;
/// Keeps the rows of a tile's points out of the same cache set.
constexpr int64_t kSkew = 16;

/// How a filter is cut.
struct Pieces {
  explicit Pieces(int64_t taps)
      : step(taps == 3 ? 6 : 4),
        count(divide_up(taps - 1, step)),
        points(taps - (count - 1) * step == kSignalPoints + 1 - step ? kSignalPoints
                                                                     : kSignalPoints - 1) {}

  int64_t step;
  int64_t count;
  int64_t points;  ///< Infinity has a weight only where a piece has all its taps.
};

/// What a tap of a piece adds to a point's weight: the point to that power, over the product of its
/// distances to the other points.
float share_of(int64_t tap, int64_t point, const Pieces& pieces) {
  constexpr double kPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};
  if (point == std::ssize(kPoints)) return tap == kSignalPoints - pieces.step ? 1 : 0;
  double share = 1;
  for (int64_t i = 0; i < tap; ++i) share *= kPoints[point];
  for (const double other : kPoints) share /= other == kPoints[point] ? 1 : kPoints[point] - other;
  return static_cast<float>(share);
}

/// Makes a point's matrix, with a row for each piece and input channel, from a panel of filters.
class FilterTransform {
 public:
  FilterTransform(int64_t taps, const Pieces& pieces)
      : count_(pieces.count), taps_(std::min(taps, kSignalPoints + 1 - pieces.step)) {
    for (int64_t point = 0; point < pieces.points; ++point) {
      for (int64_t piece = 0; piece < count_; ++piece) {
        const int64_t first = piece * pieces.step;
        const int64_t own = piece + 1 == count_ ? taps - first : pieces.step;
        for (int64_t tap = 0; tap < taps_; ++tap) {
          indices_.push_back(static_cast<int32_t>(first + std::min(tap, own - 1)));
          shares_.push_back(tap < own ? share_of(tap, point, pieces) : 0);
        }
      }
    }
  }

  /// `size` is that of one tap's rows in the panel.
  void apply(const Routines& routines, const float* panel, int64_t size, int64_t point,
             float* matrix) const {
    const int64_t first = point * count_ * taps_;
    routines.blend({&indices_[first], &shares_[first], taps_}, {panel, size}, {count_, size},
                   {matrix, size});
  }

 private:
  int64_t count_;
  int64_t taps_;
  std::vector<int32_t> indices_;
  std::vector<float> shares_;
};

class SignalConv final : public Kernel {
 public:
  SignalConv(Target& target, const Conv& conv, float negative_slope, const Epilogue& epilogue)
      : routines_(routines_for(target)),
        axis_(conv.window.x),
        batch_(conv.batch),
        channels_(conv.input_channels),
        negative_slope_(negative_slope),
        epilogue_(epilogue),
        pieces_(axis_.kernel),
        panels_(routines_, pieces_.points * pieces_.count * channels_, conv.output_channels),
        transform_(axis_.kernel, pieces_),
        late_filters_(conv.taps() * channels_ * conv.output_channels > kMostEarlyFilters),
        weights_(late_filters_
                     ? pack_filters(target, conv, {routines_, conv})
                     : target.packed<PackedFloats>(conv.weights, "fp32 signal",
                                                   [&] { return transform_all(target, conv); })),

        tiles_(divide_up(divide_up(axis_.output, axis_.dilation), pieces_.step)),
        phase_blocks_(divide_up(axis_.dilation, kMostPhases)) {
    const int64_t phases = divide_up(axis_.dilation, phase_blocks_);
    const bool small = has_small_weights();
    blocks_ = divide_up(tiles_, (small ? kTilesForSmallWeights : kTilesForLargeWeights) / phases);
    const int64_t tasks = batch_ * phase_blocks_ * blocks_;
    if (tasks < target.threads() && !small) {
      panel_pieces_ = std::min(divide_up(target.threads(), tasks), panels_.count());
    } else {
      blocks_ = std::min(round_up(blocks_, target.threads()), tiles_);
    }
    const int64_t most_tiles = divide_up(tiles_, blocks_);
    input_stride_ = round_up(phases * (most_tiles + pieces_.count - 1) * channels_, kSkew) + kSkew;
    product_stride_ = phases * most_tiles * panels_[0].width + kSkew;
    const int64_t matrix = late_filters_ ? pieces_.count * channels_ * panels_[0].width : 0;
    needs.thread_scratch =
        (kSignalPoints * (input_stride_ + product_stride_) + matrix) * sizeof(float);
  }

  void run(const KernelArgs& args) const override {
    args.pool.parallel_for(
        panel_pieces_ * batch_ * blocks_ * phase_blocks_, [&](int64_t task, int thread) {
          const int64_t block = task / phase_blocks_;
          run_task(args, block / blocks_ % batch_,
                   piece(axis_.dilation, phase_blocks_, task % phase_blocks_),
                   piece(tiles_, blocks_, block % blocks_),
                   piece(panels_.count(), panel_pieces_, block / blocks_ / batch_),
                   scratch_as<float>(args.thread_scratch(thread)));
        });
  }

 private:
  bool has_small_weights() const { return panels_.size() <= kSmallWeights; }

  /// Where a panel starts among the filters, which have a row for each tap and input channel.
  int64_t filter_offset(const Panel& panel) const {
    return panel.column * axis_.kernel * channels_;
  }

  /// Each panel holds a matrix for each point.
  PackedFloats transform_all(Target& target, const Conv& conv) const {
    const auto filters = pack_filters(target, conv, {routines_, conv});
    PackedFloats packed(panels_.size());
    for (int64_t index = 0; index < panels_.count(); ++index) {
      const Panel panel = panels_[index];
      const int64_t size = channels_ * panel.width;
      for (int64_t point = 0; point < pieces_.points; ++point) {
        transform_.apply(routines_, filters->data() + filter_offset(panel), size, point,
                         packed.data() + panel.offset + point * pieces_.count * size);
      }
    }
    return packed;
  }

  /// This task's share of the input that the next tiles read.
  std::span<const float> next_input(const KernelArgs& args, int64_t item, Range phases,
                                    Range tiles) const {
    const Rows<const float> in = from(pixels_of(args.inputs[0]), item * axis_.input);
    const int64_t phase_length = tiles.size() * pieces_.step;
    const int64_t first = axis_.start(tiles.end * pieces_.step * axis_.dilation) + axis_.reach();
    const auto at = [&](int64_t phase) {
      return from(in, std::clamp<int64_t>(first + phase * phase_length, 0, axis_.input - 1)).data;
    };
    return {at(phases.begin), at(phases.end)};
  }

  void run_task(const KernelArgs& args, int64_t item, Range phases, Range tiles, Range panels,
                float* inputs) const {
    const int64_t dilation = axis_.dilation;
    const int64_t input_tiles = tiles.size() + pieces_.count - 1;
    const float* rows[kTilesForLargeWeights];
    for (int64_t i = 0; i < phases.size(); ++i) {
      // The phase of the input that this one of the output reads, and where in it output 0 starts.
      const int64_t start = axis_.start(phases.begin + i);
      const int64_t phase = (start % dilation + dilation) % dilation;
      const Rows<const float> in =
          from(pixels_of(args.inputs[0]), item * axis_.input + std::min(phase, axis_.input - 1));
      float* own = inputs + i * input_tiles * channels_;
      routines_.signal_input({.in = {in.data, in.stride * dilation},
                              .length = divide_up(axis_.input - phase, dilation),
                              .first = (start - phase) / dilation + tiles.begin * pieces_.step,
                              .step = pieces_.step,
                              .tiles = input_tiles,
                              .channels = channels_,
                              .negative_slope = negative_slope_,
                              .points = {own, input_stride_}});
      for (int64_t tile = 0; tile < tiles.size(); ++tile)
        rows[i * tiles.size() + tile] = own + tile * channels_;
    }
    float* products = inputs + kSignalPoints * input_stride_;
    float* matrix = products + kSignalPoints * product_stride_;
    const std::span<const float> next = next_input(args, item, phases, tiles);
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const Panel panel = panels_[p];
      const int64_t depth = pieces_.count * channels_;
      PanelProduct job{.rows = rows,
                       .runs = whole_row(depth),
                       .extent = {phases.size() * tiles.size(), panel.columns}};
      for (int64_t point = 0; point < pieces_.points; ++point) {
        job.row_offset = point * input_stride_;
        job.out = {products + point * product_stride_, panel.width};
        std::span<const float> upcoming;
        if (late_filters_) {
          const float* filters = weights_->data() + filter_offset(panel);
          const int64_t size = channels_ * panel.width;
          transform_.apply(routines_, filters, size, point, matrix);
          job.weights = matrix;
          const Range ahead = piece(axis_.kernel * size, pieces_.points, point);
          if (p + 1 < panels_.count())
            upcoming = {filters + axis_.kernel * size + ahead.begin,
                        static_cast<size_t>(ahead.size())};
        } else {
          job.weights = weights_->data() + panel.offset + point * depth * panel.width;
          // Small weights are cached already, and then it is the input that would be waited for.
          const Range ahead = piece(std::ssize(next), panels.size() * pieces_.points,
                                    (p - panels.begin) * pieces_.points + point);
          upcoming = has_small_weights()
                         ? next.subspan(ahead.begin, ahead.size())
                         : std::span(job.weights + depth * panel.width, depth * panel.width);
        }
        job.upcoming = upcoming.data();
        job.upcoming_size = std::ssize(upcoming);
        routines_.multiply(job);
      }
      for (int64_t i = 0; i < phases.size(); ++i) {
        store(args, item, phases.begin + i, tiles, panel,
              products + i * tiles.size() * panel.width);
      }
    }
  }

  void store(const KernelArgs& args, int64_t item, int64_t phase, Range tiles, const Panel& panel,
             const float* products) const {
    const int64_t first = phase + tiles.begin * pieces_.step * axis_.dilation;
    if (first >= axis_.output) return;
    const int64_t pixel = item * axis_.output + first;
    Finish finish = from(epilogue_.finish(args), pixel, panel.column);
    Rows<float> out = from(writable_pixels_of(args.outputs[0]), pixel, panel.column);
    finish.residual.stride *= axis_.dilation;
    out.stride *= axis_.dilation;
    routines_.signal_output({
        .products = {products, product_stride_},
        .tile_stride = panel.width,
        .has_last_point = pieces_.points == kSignalPoints,
        .step = pieces_.step,
        .extent = {std::min(tiles.size() * pieces_.step,
                            divide_up(axis_.output - first, axis_.dilation)),
                   panel.columns},
        .bias = epilogue_.bias() + panel.column,
        .finish = finish,
        .out = out,
    });
  }

  const Routines& routines_;
  WindowAxis axis_;
  int64_t batch_;
  int64_t channels_;
  float negative_slope_;
  const Epilogue& epilogue_;
  Pieces pieces_;
  Panels panels_;
  FilterTransform transform_;
  bool late_filters_;
  std::shared_ptr<const PackedFloats> weights_;

  int64_t tiles_;  ///< In each phase.
  int64_t phase_blocks_;
  int64_t blocks_ = 1;
  int64_t panel_pieces_ = 1;
  int64_t input_stride_ = 0;  ///< From point to point in a task's scratch memory.
  int64_t product_stride_ = 0;
};

}  // namespace

bool signal_winograd_pays(const Conv& conv) {
  const WindowAxis& x = conv.window.x;
  return conv.groups == 1 && x.stride == 1 && conv.input_channels >= kLeastChannels &&
         (x.kernel > 3 ||
          (x.kernel == 3 && conv.input_channels * conv.output_channels <= kMostShortFilters)) &&
         x.output >= std::max(kLeastOutputs, kLeastPhaseOutputs * x.dilation);
}

std::unique_ptr<Kernel> bind_signal_conv(Target& target, const Conv& conv, float negative_slope,
                                         const Epilogue& epilogue) {
  return std::make_unique<SignalConv>(target, conv, negative_slope, epilogue);
}

}  // namespace octet::fp32
