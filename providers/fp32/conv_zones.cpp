// A widely dilated convolution, as one product for each tap of each zone. The input is read where
// it lies, and the sums take their terms in the order of a direct convolution.

#include "providers/common/zones.h"
#include "providers/fp32/conv.h"

namespace octet::fp32 {
namespace {

/// Enough to repay streaming the weights, while a block of the pixels' channels stays in L2.
constexpr int64_t kZonePixels = 192;

class ZonedConv final : public Kernel {
 public:
  ZonedConv(Target& target, const Conv& conv, const Epilogue& epilogue, FilterMatrices filters)
      : routines_(routines_for(target)),
        window_(conv.window),
        batch_(conv.batch),
        channels_(conv.input_channels),
        epilogue_(epilogue),
        panels_(filters.panels()),
        weights_(pack_filters(target, conv, filters)),
        zones_(zones_of(window_, kZonePixels)),
        pieces_(slices_per_zone(batch_ * std::ssize(zones_), panels_.count(), target.threads())) {
    needs.thread_scratch = kZonePixels * panels_.columns() * sizeof(float);
  }

  void run(const KernelArgs& args) const override {
    const int64_t zones = std::ssize(zones_);
    args.pool.parallel_for(batch_ * zones * pieces_, [&](int64_t task, int thread) {
      const Rows<float> sums{scratch_as<float>(args.thread_scratch(thread)), panels_.columns()};
      const int64_t image = task / pieces_ / zones;
      const Zone& zone = zones_[task / pieces_ % zones];
      const Range panels = piece(panels_.count(), pieces_, task % pieces_);
      write(args, image, zone, panels, sum_taps(args, image, zone, panels, sums));
    });
  }

 private:
  /// Gives `sums`, or the bias where no tap meets the image.
  Rows<const float> sum_taps(const KernelArgs& args, int64_t image, const Zone& zone, Range panels,
                             Rows<float> sums) const {
    const auto& [y, x] = window_;
    const Rows<const float> pixels = from(pixels_of(args.inputs[0]), image * y.input * x.input);
    const float* rows[kZonePixels];
    Product product{.rows = rows,
                    .row_count = zone.pixels(),
                    .runs = whole_row(channels_),
                    .weights = weights_->data(),
                    .start = {epilogue_.bias()},
                    .out = sums};
    for (int64_t ky = zone.y.taps.begin; ky < zone.y.taps.end; ++ky) {
      for (int64_t kx = zone.x.taps.begin; kx < zone.x.taps.end; ++kx) {
        const float** row = rows;
        for (int64_t i = zone.y.outputs.begin; i < zone.y.outputs.end; ++i) {
          for (int64_t j = zone.x.outputs.begin; j < zone.x.outputs.end; ++j)
            *row++ = from(pixels, y.position(i, ky) * x.input + x.position(j, kx)).data;
        }
        product.first_term = (ky * x.kernel + kx) * channels_;
        multiply(routines_, product, panels_, panels);
        product.start = readable(sums);
      }
    }
    return product.start;
  }

  void write(const KernelArgs& args, int64_t image, const Zone& zone, Range panels,
             Rows<const float> sums) const {
    const int64_t column = panels_[panels.begin].column;
    const Panel last = panels_[panels.end - 1];
    const Extent extent{zone.x.outputs.size(), last.column + last.columns - column};
    for (int64_t i = 0; i < zone.y.outputs.size(); ++i) {
      const int64_t pixel = zone.output_pixel(window_, image, i);
      const Rows<float> out = from(writable_pixels_of(args.outputs[0]), pixel, column);
      routines_.copy(from(sums, i * extent.rows, column), extent, out);
      apply_finish(routines_, from(epilogue_.finish(args), pixel, column), extent, out);
    }
  }

  const Routines& routines_;
  PlaneWindow window_;
  int64_t batch_;
  int64_t channels_;
  const Epilogue& epilogue_;
  Panels panels_;
  std::shared_ptr<const PackedFloats> weights_;
  std::vector<Zone> zones_;
  int64_t pieces_;
};

}  // namespace

std::unique_ptr<Kernel> bind_zoned_conv(Target& target, const Conv& conv,
                                        const Epilogue& epilogue) {
  return std::make_unique<ZonedConv>(target, conv, epilogue,
                                     FilterMatrices(routines_for(target), conv));
}

}  // namespace octet::fp32
