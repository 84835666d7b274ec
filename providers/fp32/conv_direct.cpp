// Convolution as a matrix product with a row for each output pixel. A row is never built: it is a
// list of runs, the filter's rows, at fixed offsets from the pixel's corner in a padded copy of the
// input. Each task copies only the patch that it needs, into memory that stays in its core's cache.
// With three spatial axes, each output plane counts as an image, and its patch has a layer for each
// plane of the filter.

#include "providers/fp32/conv.h"

namespace octet::fp32 {
namespace {

/// Output pixels that are consecutive in memory: whole images, whole rows, or a part of one row.
struct Region {
  Range images;
  Range rows;
  Range columns;
};

/// Cuts the output into even regions of about `pixels` pixels.
class Regions {
 public:
  Regions(int64_t batch, int64_t height, int64_t width, int64_t pixels)
      : batch_(batch), height_(height), width_(width) {
    // Rounding up to whole rows keeps the number of tasks that the split asked for.
    const int64_t rows = std::min(divide_up(pixels, width), kMaxProductRows / width);
    const bool splits_rows = rows == 0 || 2 * pixels <= width || height == 1;
    column_pieces_ = splits_rows ? divide_up(width, pixels) : 1;
    row_pieces_ = column_pieces_ > 1 ? height : divide_up(height, rows);
    image_pieces_ = divide_up(batch, std::max<int64_t>(1, pixels / (height * width)));
  }

  int64_t count() const { return image_pieces_ * row_pieces_ * column_pieces_; }
  int64_t most_images() const { return divide_up(batch_, image_pieces_); }
  int64_t most_rows() const { return divide_up(height_, row_pieces_); }
  int64_t most_columns() const { return divide_up(width_, column_pieces_); }

  Region operator[](int64_t index) const {
    return {piece(batch_, image_pieces_, index / column_pieces_ / row_pieces_),
            piece(height_, row_pieces_, index / column_pieces_ % row_pieces_),
            piece(width_, column_pieces_, index % column_pieces_)};
  }

 private:
  int64_t batch_;
  int64_t height_;
  int64_t width_;
  int64_t image_pieces_;
  int64_t row_pieces_;
  int64_t column_pieces_;
};

/// A 1x1 filter treats an image as one long row.
PlaneWindow flattened(const PlaneWindow& window) {
  if (!window.y.is_identity() || !window.x.is_identity()) return window;
  return {{}, {.input = window.input_pixels(), .output = window.input_pixels()}};
}

class DirectConv final : public Kernel {
 public:
  DirectConv(Target& context, const Conv& conv, const ConvSource& source, VariableInputs variable,
             const Epilogue& epilogue, FilterMatrices filters)
      : routines_(routines_for(context)),
        filters_(filters),
        depth_(conv.depth),
        window_(flattened(conv.window)),
        channels_(conv.groups * conv.input_channels),
        group_channels_(filters.input_channels()),
        source_(source),
        weights_input_(variable.weights),
        bias_input_(variable.bias),
        epilogue_(epilogue),
        panels_(filters.panels()),
        weights_(weights_input_ ? nullptr : pack_filters(context, conv, filters)),
        split_(split_product(conv.batch * depth_.output * window_.output_pixels(),
                             floats_per_pixel(), panels_, context.threads())),
        regions_(conv.batch * depth_.output, window_.y.output, window_.x.output, split_.rows),
        in_place_(source_.is_readable_in_place() && window_.taps() == 1 && depth_.is_identity() &&
                  window_.y.unpadded() && window_.x.unpadded()),
        patch_height_(patch_rows(regions_.most_rows())),
        patch_width_(window_.x.span(regions_.most_columns())) {
    const Shape patches{regions_.most_images(), depth_.kernel, patch_height_,
                        patch_width_,           channels_,     sizeof(float)};
    if (!in_place_) needs.thread_scratch = patches.elements();
    lay_out_runs();
    if (weights_) return;
    needs.shared_scratch = panels_.size() * sizeof(float);
    needs.thread_scratch = std::max(needs.thread_scratch, filters.scratch_size() * sizeof(float));
  }

  void run(const KernelArgs& args) const override {
    if (weights_input_) {
      args.pool.parallel_for(panels_.count(), [&](int64_t index, int thread) {
        filters_.pack(args.inputs[*weights_input_].as<float>(), panels_[index],
                      scratch_as<float>(args.thread_scratch(thread)),
                      scratch_as<float>(args.shared_scratch) + panels_[index].offset);
      });
    }
    const int64_t regions = regions_.count();
    args.pool.parallel_for(split_.panel_pieces * regions, [&](int64_t task, int thread) {
      run_region(args, regions_[task % regions],
                 piece(panels_.count(), split_.panel_pieces, task / regions),
                 scratch_as<float>(args.thread_scratch(thread)));
    });
  }

 private:
  int64_t floats_per_pixel() const {
    return channels_ * depth_.kernel * std::min(window_.y.stride, window_.y.kernel) *
           std::min(window_.x.stride, window_.x.kernel);
  }

  /// Whether a patch has its own copy of each output row's filter rows. That takes less room than
  /// the whole span when dilations or strides are large.
  bool spreads_rows() const {
    return window_.y.kernel * regions_.most_rows() < window_.y.span(regions_.most_rows());
  }

  int64_t patch_rows(int64_t output_rows) const {
    return spreads_rows() ? output_rows * window_.y.kernel : window_.y.span(output_rows);
  }

  void lay_out_runs() {
    const bool whole_rows = window_.x.dilation == 1 && group_channels_ == channels_;
    const int64_t row_step = spreads_rows() ? 1 : window_.y.dilation;
    run_length_ = whole_rows ? window_.x.kernel * channels_ : group_channels_;
    for (int64_t kz = 0; kz < depth_.kernel; ++kz) {
      for (int64_t ky = 0; ky < window_.y.kernel; ++ky) {
        const int64_t row = kz * patch_height_ + ky * row_step;
        for (int64_t kx = 0; kx < (whole_rows ? 1 : window_.x.kernel); ++kx) {
          run_offsets_.push_back((row * patch_width_ + kx * window_.x.dilation) * channels_);
        }
      }
    }
  }

  int64_t layer_size() const { return patch_height_ * patch_width_ * channels_; }

  /// Copies the layer of a patch that lies in one input plane, which may be padding.
  void copy_layer(const KernelArgs& args, const Region& region, int64_t entry, int64_t plane,
                  float* patch) const {
    const auto& [y, x] = window_;
    const int64_t left = x.start(region.columns.begin);
    const int64_t width = x.span(region.columns.size());
    const int64_t before = std::clamp<int64_t>(-left, 0, width);
    const int64_t inside = std::clamp<int64_t>(x.input - left - before, 0, width - before);
    const bool spread = spreads_rows();
    const int64_t height = patch_rows(region.rows.size());
    for (int64_t i = 0; i < height; ++i, patch += patch_width_ * channels_) {
      const int64_t row = y.start(region.rows.begin) +
                          (spread ? i / y.kernel * y.stride + i % y.kernel * y.dilation : i);
      if (row < 0 || row >= y.input || inside == 0 || plane < 0 || plane >= depth_.input) {
        std::fill_n(patch, width * channels_, 0.f);
        continue;
      }
      std::fill_n(patch, before * channels_, 0.f);
      source_.read(args, depth_.input * window_.input_pixels(), entry,
                   (plane * y.input + row) * x.input + left + before, inside,
                   patch + before * channels_);
      std::fill(patch + (before + inside) * channels_, patch + width * channels_, 0.f);
    }
  }

  /// Finds the corner of each of the region's pixels in one image, and returns the end of the list.
  const float** find_corners(const KernelArgs& args, const Region& region, int64_t image,
                             float* patch, const float** corners) const {
    const auto& [y, x] = window_;
    Rows<const float> pixels{patch, channels_};
    int64_t row_step = (spreads_rows() ? y.kernel : y.stride) * patch_width_;
    if (in_place_) {
      const int64_t row = image * y.input + y.start(region.rows.begin);
      pixels = from(pixels_of(args.inputs[0]), row * x.input + x.start(region.columns.begin));
      row_step = y.stride * x.input;
    } else {
      for (int64_t kz = 0; kz < depth_.kernel; ++kz) {
        const int64_t plane = depth_.start(image % depth_.output) + kz * depth_.dilation;
        copy_layer(args, region, image / depth_.output, plane, patch + kz * layer_size());
      }
    }
    for (int64_t row = 0; row < region.rows.size(); ++row) {
      for (int64_t column = 0; column < region.columns.size(); ++column) {
        *corners++ = pixels.data + (row * row_step + column * x.stride) * pixels.stride;
      }
    }
    return corners;
  }

  void run_region(const KernelArgs& args, const Region& region, Range panels, float* patch) const {
    const float* corners[kMaxProductRows];
    const float** end = corners;
    for (int64_t image = region.images.begin; image < region.images.end; ++image) {
      end = find_corners(args, region, image, patch, end);
      if (!in_place_) patch += depth_.kernel * layer_size();
    }
    const int64_t first = region.images.begin * window_.output_pixels() +
                          region.rows.begin * window_.x.output + region.columns.begin;
    const Product product{
        .rows = corners,
        .row_count = end - corners,
        .runs = {run_offsets_.data(), std::ssize(run_offsets_), run_length_},
        .group_stride = group_channels_,
        .weights = weights_ ? weights_->data() : scratch_as<float>(args.shared_scratch),
        .start = {bias_input_ ? args.inputs[*bias_input_].as<float>() : epilogue_.bias()},
        .finish = from(epilogue_.finish(args), first),
        .out = from(writable_pixels_of(args.outputs[0]), first),
    };
    multiply(routines_, product, panels_, panels);
  }

  const Routines& routines_;
  FilterMatrices filters_;
  WindowAxis depth_;
  PlaneWindow window_;
  int64_t channels_;
  int64_t group_channels_;
  const ConvSource& source_;
  std::optional<size_t> weights_input_;
  std::optional<size_t> bias_input_;
  const Epilogue& epilogue_;
  Panels panels_;
  std::shared_ptr<const PackedFloats> weights_;
  Split split_;
  Regions regions_;
  bool in_place_;
  int64_t patch_height_;
  int64_t patch_width_;
  std::vector<int64_t> run_offsets_;
  int64_t run_length_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> bind_direct_conv(Target& target, const Conv& conv, const ConvSource& source,
                                         VariableInputs variable, const Epilogue& epilogue) {
  return std::make_unique<DirectConv>(target, conv, source, variable, epilogue,
                                      FilterMatrices(routines_for(target), conv));
}

}  // namespace octet::fp32
