// Nearest and bilinear resizing of quantized maps, and of images that are bytes.

#include "providers/int8/offers.h"
#include "providers/int8/tables.h"
#include "providers/movement/plane_resize.h"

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
  Resize(const Kernels& kernels, ResizeMode mode, const PlaneResize& plane,
         const ResizeArgs& common, const Table& after)
      : kernels_(kernels),
        resize_(mode == ResizeMode::Nearest ? kernels.resize_nearest : kernels.resize_linear),
        images_(plane.images),
        input_height_(plane.y.input),
        has_pixels_(plane.has_pixels),
        ys_(taps_of(plane.y.taps)),
        xs_(taps_of(plane.x.taps)),
        common_(common),
        after_(after) {
    common_.xs = xs_.data();
    common_.output_width = std::ssize(xs_);
    common_.input_width = plane.x.input;
    common_.channels = plane.channels;
  }

  void run(const KernelArgs& args) const override {
    const Rows<const uint8_t> in = readable(pixels(args.inputs[0]));
    const Rows<uint8_t> out = pixels(args.outputs[0]);
    const int64_t height = std::ssize(ys_);
    const Matrix rows({images_ * height, common_.output_width * common_.channels}, Layout::Plain);
    for_each_band(args.pool, rows, [&](int64_t first, int64_t count) {
      ResizeArgs resize = common_;
      for (int64_t row = first; row < first + count; ++row) {
        resize.y = ys_[row % height];
        resize.input = from(in, row / height * input_height_ * resize.input_width);
        resize.output = from(out, row * resize.output_width);
        resize_(resize);
        if (!after_) continue;
        kernels_.map({resize.output_width, resize.channels}, readable(resize.output), resize.output,
                     &*after_);
      }
    });
  }

 private:
  Rows<uint8_t> pixels(const Buffer& buffer) const {
    return {buffer.as<uint8_t>(), has_pixels_ ? buffer.pixel_stride : common_.channels};
  }

  const Kernels& kernels_;
  void (*resize_)(const ResizeArgs&);
  int64_t images_;
  int64_t input_height_;
  bool has_pixels_;
  std::vector<ResizeTaps> ys_;
  std::vector<ResizeTaps> xs_;
  ResizeArgs common_;
  const Table& after_;
};

/// What matching needs to know of a resize that has two taps at most along each of two axes.
struct Form {
  ResizeMode mode;
  Layout layout;
  bool has_pixels;

  bool operator==(const Form&) const = default;
};

std::optional<Form> form_of(const Node& node, const ShapeTable& shapes, Layout arrival) {
  ResizeGeometry geometry = resize_geometry(node, shapes);
  const ResizeMode mode = geometry.mode;
  const auto found = as_plane(std::move(geometry), arrival);
  const auto* plane = std::get_if<PlaneResize>(&found);
  if (!plane || plane->y.taps.taps > 2 || plane->x.taps.taps > 2) return std::nullopt;
  return Form{mode, plane->layout, plane->has_pixels};
}

}  // namespace

Offer offer_resize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const bool of_bytes = context.type(node.input(0)) == DataType::UInt8;
  const std::optional<Source> source = unsigned_source(context, node.input(0));
  if (!of_bytes && !source) return not_quantized(context, node.input(0));
  const ValueId input = of_bytes ? node.input(0) : source->bytes;
  // Quantized maps have many channels, and neighbours that want them last.
  const Layout arrival = of_bytes ? context.layout(input) : Layout::ChannelsLast;
  const std::optional<Form> form = context.ask(
      [&node, arrival](const ShapeTable& shapes) { return form_of(node, shapes, arrival); });
  if (!form)
    return Declined{"it is not a nearest or linear resize of one or two neighbouring axes"};
  Cursor cursor{context, node.output(), {id}};
  if (!of_bytes) cursor.nodes.push_back(source->node);
  const bool nearest = form->mode == ResizeMode::Nearest;
  ResizeArgs common{};
  Table after;
  if (of_bytes) {
    common.multiplier = 1;
  } else if (nearest) {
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
  claim.inputs = {{input, form->layout, form->has_pixels}};
  claim.outputs = {{cursor.value, form->layout, form->has_pixels}};
  claim.bind = [&node, arrival, mode = form->mode, common, after](const ShapeTable& shapes,
                                                                  Target& target) {
    const auto plane = std::get<PlaneResize>(as_plane(resize_geometry(node, shapes), arrival));
    return std::make_unique<Resize>(kernels_for(target.isa()), mode, plane, common, after);
  };
  return claim;
}

}  // namespace octet::int8
