#include "providers/fp32/conv.h"

namespace octet::fp32 {

std::unique_ptr<Kernel> bind_depthwise_conv(Target& context, const Conv& conv,
                                            const Epilogue& epilogue) {
  const Routines& routines = routines_for(context);
  const int64_t channels = conv.groups;
  const int64_t taps = conv.window.taps();
  const Panel all{.columns = channels, .width = round_up(channels, routines.lanes)};
  auto weights = context.packed<PackedFloats>(conv.weights, "fp32 depthwise", [&] {
    PackedFloats packed(taps * all.width);
    pack_panel(routines, {conv.weights.values<float>().data(), 1, taps}, taps, all, packed.data());
    return packed;
  });

  return make_kernel([&routines, channels, width = all.width, y = conv.window.y, x = conv.window.x,
                      batch = conv.batch, weights = std::move(weights),
                      &epilogue](const KernelArgs& args) {
    const Rows<const float> in = pixels_of(args.inputs[0]);
    const Finish finish = epilogue.finish(args);
    const auto run_rows = [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t row = begin; row < end; ++row) {
        const Range inside = y.taps_inside(row % y.output);
        const int64_t top = inside.size() ? y.start(row % y.output) + inside.begin * y.dilation : 0;
        routines.depthwise({
            .weights = weights->data() + inside.begin * x.kernel * width,
            .in = from(in, (row / y.output * y.input + top) * x.input),
            .filter_rows = inside.size(),
            .in_row_step = y.dilation * x.input * in.stride,
            .weight_stride = width,
            .in_width = x.input,
            .filter_width = x.kernel,
            .stride = x.stride,
            .dilation = x.dilation,
            .pad = x.pad,
            .extent = {x.output, channels},
            .bias = epilogue.bias(),
            .finish = from(finish, row * x.output),
            .out = from(writable_pixels_of(args.outputs[0]), row * x.output),
        });
      }
    };
    args.pool.parallel_ranges(batch * y.output, grain_rows(x.output * channels), run_rows);
  });
}

}  // namespace octet::fp32
