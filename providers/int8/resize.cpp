// Nearest and bilinear resizing of images.

#include "providers/common/resize.h"

#include "providers/int8/offers.h"
#include "providers/int8/tables.h"

namespace octet::int8 {
namespace {

/// Two taps for each output, whatever the mode.
std::vector<ResizeTaps> taps_of(const ResizeAxis& axis) {
  std::vector<ResizeTaps> taps;
  for (size_t i = 0; i < axis.indices.size(); i += axis.taps) {
    const size_t last = i + axis.taps - 1;
    taps.push_back({{axis.indices[i], axis.indices[last]},
                    {axis.weights[i], last > i ? axis.weights[last] : 0}});
  }
  return taps;
}

class Resize final : public Kernel {
 public:
  Resize(const Kernels& kernels, const ResizeGeometry& geometry, const ResizeArgs& common,
         const Table& after)
      : kernels_(kernels),
        resize_(geometry.mode == ResizeMode::Nearest ? kernels.resize_nearest
                                                     : kernels.resize_linear),
        input_(geometry.input),
        ys_(taps_of(geometry.axes[2])),
        xs_(taps_of(geometry.axes[3])),
        common_(common),
        after_(after) {
    common_.xs = xs_.data();
    common_.output_width = std::ssize(xs_);
    common_.input_width = input_[3];
    common_.channels = input_[1];
  }

  void run(const KernelArgs& args) const override {
    const Buffer& in = args.inputs[0];
    const Buffer& out = args.outputs[0];
    const int64_t height = std::ssize(ys_);
    const Matrix rows({input_[0] * height, common_.output_width * common_.channels}, Layout::Plain);
    for_each_band(args.pool, rows, [&](int64_t first, int64_t count) {
      ResizeArgs resize = common_;
      for (int64_t row = first; row < first + count; ++row) {
        resize.y = ys_[row % height];
        resize.input = {in.as<uint8_t>() + row / height * input_[2] * input_[3] * in.pixel_stride,
                        in.pixel_stride};
        resize.output = {out.as<uint8_t>() + row * resize.output_width * out.pixel_stride,
                         out.pixel_stride};
        resize_(resize);
        if (!after_) continue;
        kernels_.map({resize.output_width, resize.channels}, {resize.output.data, out.pixel_stride},
                     resize.output, &*after_);
      }
    });
  }

 private:
  const Kernels& kernels_;
  void (*resize_)(const ResizeArgs&);
  Shape input_;
  std::vector<ResizeTaps> ys_;
  std::vector<ResizeTaps> xs_;
  ResizeArgs common_;
  const Table& after_;
};

}  // namespace

Offer offer_resize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = unsigned_source(context, node.input(0));
  if (!source) return not_quantized(context, node.input(0));
  const std::optional<ResizeMode> mode = context.ask([&node](const ShapeTable& shapes) {
    const ResizeGeometry g = resize_geometry(node, shapes);
    const bool suits = g.axes.size() == 4 && !g.extrapolates && g.axes[0].identity &&
                       g.axes[1].identity && g.axes[2].taps <= 2 && g.axes[3].taps <= 2;
    return suits ? std::optional(g.mode) : std::nullopt;
  });
  if (!mode) {
    return Declined{"it is not a nearest or bilinear resize of an image's height and width"};
  }
  Cursor cursor{context, node.output(), {id, source->node}};
  const bool nearest = mode == ResizeMode::Nearest;
  ResizeArgs common{};
  Table after;
  if (nearest) {
    if (!match_table_after_move(cursor, *source, after)) return kOutputNotQuantized;
  } else {
    const std::optional<Sink> sink = match_sink(cursor);
    if (!sink) return kOutputNotQuantized;
    common.input_zero_point = source->zero_point;
    common.multiplier = source->scale / sink->scale;
    common.rounding = sink->rounding;
    if (!(common.multiplier <= kLargestByteMultiplier)) return kScalesFarApart;
    after = match_table(cursor);
  }
  Claim claim = start_claim(context, cursor, nearest ? "resize_nearest" : "resize_linear");
  claim.inputs = {{source->bytes, Layout::ChannelsLast, true}};
  claim.outputs = {{cursor.value, Layout::ChannelsLast, true}};
  claim.bind = [&node, common, after](const ShapeTable& shapes, Target& target) {
    return std::make_unique<Resize>(kernels_for(target.isa()), resize_geometry(node, shapes),
                                    common, after);
  };
  return claim;
}

}  // namespace octet::int8
