#include "providers/movement/layout_conversion.h"

#include <algorithm>

#include "providers/float_mover.h"
#include "providers/movement/strided_copy.h"

namespace octet {
namespace {

class LayoutConversion final : public Kernel {
 public:
  LayoutConversion(const Mover& mover, const Shape& shape, Layout target)
      : mover_(mover),
        batch_(shape[0]),
        channels_(shape[1]),
        pixels_(shape.elements() / (batch_ * channels_)),
        target_(target) {}

  void run(const KernelArgs& args) const override {
    const int64_t block = round_up(divide_up(kBlockBytes, channels_ * mover_.element_bytes), 64);
    const int64_t blocks = divide_up(pixels_, block);
    const bool to_plain = target_ == Layout::Plain;
    const Buffer& plain = to_plain ? args.outputs[0] : args.inputs[0];
    const Buffer& last = to_plain ? args.inputs[0] : args.outputs[0];
    args.pool.parallel_for(batch_ * blocks, [&](int64_t task, int /*thread*/) {
      const int64_t image = task / blocks;
      const int64_t first = task % blocks * block;
      const int64_t count = std::min(block, pixels_ - first);
      void* planes = element_at(mover_, plain.data, image * channels_ * pixels_ + first);
      void* pixels = element_at(mover_, last.data, (image * pixels_ + first) * last.pixel_stride);
      if (to_plain) {
        mover_.transpose({pixels, last.pixel_stride}, {count, channels_}, {planes, pixels_});
      } else {
        mover_.transpose({planes, pixels_}, {channels_, count}, {pixels, last.pixel_stride});
      }
    });
  }

 private:
  static constexpr int64_t kBlockBytes = 64 << 10;

  Mover mover_;
  int64_t batch_;
  int64_t channels_;
  int64_t pixels_;
  Layout target_;
};

}  // namespace

Claim claim_layout_conversion(ValueId value, Layout layout) {
  Claim claim;
  claim.outputs = {{value, layout}};
  claim.bind = [=](const ShapeTable& shapes, Target& target) {
    const size_t bytes = element_size(shapes.type(value));
    return std::make_unique<LayoutConversion>(
        bytes == sizeof(float) ? float_mover(target) : portable_mover(bytes), shapes[value],
        layout);
  };
  claim.kernel_name = layout == Layout::Plain ? "to_channels_first" : "to_channels_last";
  return claim;
}

Tensor in_layout(const Tensor& tensor, Layout layout) {
  const Shape& shape = tensor.shape();
  if (layout == Layout::Plain || layouts_coincide(shape)) return tensor;
  Tensor result(tensor.type(), shape);
  ThreadPool alone(1);
  copy_strided(portable_mover(element_size(tensor.type())), alone, shape, tensor.data(),
               strides_of(shape), result.data(), strides_of(shape, Layout::ChannelsLast));
  return result;
}

}  // namespace octet
