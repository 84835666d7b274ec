// Depthwise convolution: alone, or together with the 1x1 convolution that makes its input, a few
// rows at a time, so that those rows never leave the cache.

#include <cstring>

#include "providers/fp32/conv.h"

namespace octet::fp32 {
namespace {

/// The rows between the two convolutions stay in L2, beside both their weights.
constexpr int64_t kKeptBytes = 256 << 10;
/// A smaller map stays there by itself.
constexpr int64_t kLeastMapBytes = 1 << 20;

class Depthwise {
 public:
  Depthwise(Target& target, const Conv& conv, const Epilogue& epilogue)
      : routines_(routines_for(target)),
        window_(conv.window),
        channels_(conv.groups),
        width_(round_up(channels_, routines_.lanes)),
        epilogue_(epilogue),
        weights_(target.packed<PackedFloats>(conv.weights, "fp32 depthwise", [&] {
          const int64_t taps = window_.taps();
          PackedFloats packed(taps * width_);
          pack_panel(routines_, {conv.weights.values<float>().data(), 1, taps}, taps,
                     {.columns = channels_, .width = width_}, packed.data());
          return packed;
        })) {}

  /// `row` counts over the batch. `in` has the pixels of its image from input row `first` on.
  void write_row(const KernelArgs& args, int64_t row, Rows<const float> in, int64_t first) const {
    const auto& [y, x] = window_;
    const Range inside = y.taps_inside(row % y.output);
    const int64_t top = inside.size() ? y.position(row % y.output, inside.begin) : first;
    routines_.depthwise({
        .weights = weights_->data() + inside.begin * x.kernel * width_,
        .in = from(in, (top - first) * x.input),
        .filter_rows = inside.size(),
        .in_row_step = y.dilation * x.input * in.stride,
        .weight_stride = width_,
        .in_width = x.input,
        .filter_width = x.kernel,
        .stride = x.stride,
        .dilation = x.dilation,
        .pad = x.pad,
        .extent = {x.output, channels_},
        .bias = epilogue_.bias(),
        .finish = from(epilogue_.finish(args), row * x.output),
        .out = from(writable_pixels_of(args.outputs[0]), row * x.output),
    });
  }

 private:
  const Routines& routines_;
  PlaneWindow window_;
  int64_t channels_;
  int64_t width_;
  const Epilogue& epilogue_;
  std::shared_ptr<const PackedFloats> weights_;
};

class PointwiseDepthwise final : public Kernel {
 public:
  PointwiseDepthwise(Target& target, const Conv& pointwise, const Epilogue& between,
                     const Conv& depthwise, const Epilogue& after, FilterMatrices filters)
      : routines_(routines_for(target)),
        depthwise_(target, depthwise, after),
        window_(depthwise.window),
        batch_(depthwise.batch),
        between_(between),
        panels_(filters.panels()),
        weights_(pack_filters(target, pointwise, filters)),
        stride_(round_up(panels_.columns(), routines_.lanes)),
        row_floats_(window_.x.input * stride_) {
    const WindowAxis& y = window_.y;
    const int64_t fitting = kKeptBytes / (row_floats_ * int64_t{sizeof(float)});
    step_ = std::max((fitting - y.reach()) / y.stride + 1, y.reach());
    // Each band computes the rows that it shares with the one before again.
    bands_ = std::min(divide_up(target.threads(), batch_), divide_up(y.output, y.reach()));
    needs.thread_scratch = Shape{y.span(step_), row_floats_, sizeof(float)}.elements();
  }

  void run(const KernelArgs& args) const override {
    args.pool.parallel_for(batch_ * bands_, [&](int64_t task, int thread) {
      run_band(args, task / bands_, piece(window_.y.output, bands_, task % bands_),
               scratch_as<float>(args.thread_scratch(thread)));
    });
  }

 private:
  void run_band(const KernelArgs& args, int64_t image, Range band, float* kept) const {
    const WindowAxis& y = window_.y;
    Range held;
    for (int64_t row = band.begin; row < band.end; row += step_) {
      const int64_t rows = std::min(step_, band.end - row);
      const Range wanted{std::clamp<int64_t>(y.start(row), 0, y.input),
                         std::clamp<int64_t>(y.start(row) + y.span(rows), 0, y.input)};
      const int64_t shared = std::max<int64_t>(held.end - wanted.begin, 0);
      std::memmove(kept, kept + (held.size() - shared) * row_floats_,
                   shared * row_floats_ * sizeof(float));
      multiply_rows(args, image * y.input + wanted.begin + shared, wanted.size() - shared,
                    kept + shared * row_floats_);
      held = wanted;
      for (int64_t i = row; i < row + rows; ++i)
        depthwise_.write_row(args, image * y.output + i, {kept, stride_}, held.begin);
    }
  }

  void multiply_rows(const KernelArgs& args, int64_t first, int64_t count, float* out) const {
    const Rows<const float> in = from(pixels_of(args.inputs[0]), first * window_.x.input);
    const int64_t pixels = count * window_.x.input;
    const int64_t blocks = divide_up(pixels, kMaxProductRows);
    for (int64_t index = 0; index < blocks; ++index) {
      const Range block = piece(pixels, blocks, index);
      const float* rows[kMaxProductRows];
      for (int64_t i = 0; i < block.size(); ++i) rows[i] = from(in, block.begin + i).data;
      const Product product{.rows = rows,
                            .row_count = block.size(),
                            .runs = whole_row(panels_.depth()),
                            .weights = weights_->data(),
                            .start = {between_.bias()},
                            .finish = between_.finish(args),
                            .out = from(Rows<float>{out, stride_}, block.begin)};
      multiply(routines_, product, panels_, {0, panels_.count()});
    }
  }

  const Routines& routines_;
  Depthwise depthwise_;
  PlaneWindow window_;
  int64_t batch_;
  const Epilogue& between_;
  Panels panels_;
  std::shared_ptr<const PackedFloats> weights_;
  int64_t stride_;  ///< Of the kept pixels.
  int64_t row_floats_;
  int64_t step_ = 1;  ///< Output rows at a time.
  int64_t bands_ = 1;
};

}  // namespace

std::unique_ptr<Kernel> bind_depthwise_conv(Target& target, const Conv& conv,
                                            const Epilogue& epilogue) {
  return make_kernel(
      [depthwise = Depthwise(target, conv, epilogue), window = conv.window,
       rows = conv.batch * conv.window.y.output,
       grain = grain_rows(conv.window.x.output * conv.groups)](const KernelArgs& args) {
        args.pool.parallel_ranges(rows, grain, [&](int64_t begin, int64_t end, int /*thread*/) {
          for (int64_t row = begin; row < end; ++row) {
            const int64_t pixel = row / window.y.output * window.input_pixels();
            depthwise.write_row(args, row, from(pixels_of(args.inputs[0]), pixel), 0);
          }
        });
      });
}

bool joining_pays(const Conv& pointwise, const Conv& depthwise) {
  const WindowAxis& y = depthwise.window.y;
  const int64_t row_bytes = depthwise.window.x.input * depthwise.groups * int64_t{sizeof(float)};
  return pointwise.window.y.is_identity() && pointwise.window.x.is_identity() &&
         y.input * row_bytes >= kLeastMapBytes && y.output >= 8 * y.reach() &&
         y.span(y.reach()) * row_bytes <= 4 * kKeptBytes;
}

std::unique_ptr<Kernel> bind_pointwise_depthwise(Target& target, const Conv& pointwise,
                                                 const Epilogue& between, const Conv& depthwise,
                                                 const Epilogue& after) {
  return std::make_unique<PointwiseDepthwise>(target, pointwise, between, depthwise, after,
                                              FilterMatrices(routines_for(target), pointwise));
}

}  // namespace octet::fp32
