// Concat, Split, Slice and Pad: operators between a whole and boxes inside it.

#include "ops/params/movement.h"
#include "ops/patterns/match_activation.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

Shape buffer_strides(const Shape& shape, Layout layout, const Buffer& buffer) {
  return strides_of(shape, layout, buffer.pixel_stride);
}

/// Copies between a whole and its consecutive parts along an axis.
struct PartsCopy {
  const Routines& routines;
  Shape whole;
  size_t axis;
  Layout layout;
  bool joins;
  std::vector<int64_t> starts = {0};  ///< Of each part, and then the end.
  std::vector<Layout> part_layouts = {};

  void operator()(const KernelArgs& args) const {
    const Buffer& all = joins ? args.outputs[0] : args.inputs[0];
    const Shape all_strides = buffer_strides(whole, layout, all);
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const Buffer& part = joins ? args.inputs[i] : args.outputs[i];
      float* place = all.as<float>() + starts[i] * all_strides[axis];
      if (part.data == place) continue;
      Shape shape = whole;
      shape[axis] = starts[i + 1] - starts[i];
      const Shape strides = buffer_strides(shape, part_layouts[i], part);
      if (joins) {
        copy_strided(routines, args.pool, shape, part.as<float>(), strides, place, all_strides);
      } else {
        copy_strided(routines, args.pool, shape, place, all_strides, part.as<float>(), strides);
      }
    }
  }
};

Claim claim_parts(ClaimContext& context, NodeId id, bool joins, Layout layout) {
  const Node& node = context.graph()[id];
  const ValueId whole = joins ? node.output() : node.input(0);
  const Shape& shape = context.shape(whole);
  PartsCopy copy{routines_for(context), shape,
                 resolve_axis(node.attributes.integer("axis", 0), shape.size()), layout, joins};
  Claim claim = start_claim(context, id, joins ? "concat" : "split");
  (joins ? claim.outputs : claim.inputs).push_back(operand(whole, layout));
  for (const ValueId part : joins ? node.inputs : node.outputs) {
    // A copy that must be made anyway can change the layout too.
    copy.part_layouts.push_back(joins && layout == Layout::Plain ? context.layout(part) : layout);
    (joins ? claim.inputs : claim.outputs).push_back(operand(part, copy.part_layouts.back()));
    if (layout == Layout::ChannelsLast && copy.axis == 1) {
      (joins ? claim.input_channel_starts : claim.output_channel_starts)
          .push_back(copy.starts.back());
    }
    copy.starts.push_back(copy.starts.back() + context.shape(part)[copy.axis]);
  }
  claim.kernel = make_kernel(std::move(copy));
  return claim;
}

/// Whether every input but the first is constant or omitted.
bool has_constant_parameters(ClaimContext& context, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId value) {
    return value == ValueId::None || context.constant(value);
  });
}

/// Copies the input into the middle of the output, and then fills the margins axis by axis.
struct PaddedCopy {
  const Routines& routines;
  Shape shape;
  Layout layout;
  Padding padding;
  float value;

  void operator()(const KernelArgs& args) const {
    const Shape strides = buffer_strides(padding.output, layout, args.outputs[0]);
    auto* corner = args.outputs[0].as<float>();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      corner += padding.begin[axis] * strides[axis];
    }
    copy_strided(routines, args.pool, shape, args.inputs[0].as<float>(),
                 buffer_strides(shape, layout, args.inputs[0]), corner, strides);
    Shape filled = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      fill_margin(args, filled, strides, corner, axis, -padding.begin[axis], padding.begin[axis]);
      fill_margin(args, filled, strides, corner, axis, shape[axis], padding.end[axis]);
      corner -= padding.begin[axis] * strides[axis];
      filled[axis] = padding.output[axis];
    }
  }

  /// Fills `count` positions along an axis from `first` on, beside the box at `corner`.
  void fill_margin(const KernelArgs& args, Shape box, const Shape& strides, float* corner,
                   size_t axis, int64_t first, int64_t count) const {
    if (count == 0) return;
    const int64_t last = box[axis] - 1;
    box[axis] = count;
    const float* source = &value;
    Shape source_strides = strides;
    if (padding.mode == PadMode::Constant) {
      std::fill(source_strides.begin(), source_strides.end(), 0);
    } else if (padding.mode == PadMode::Edge) {
      source = corner + (first < 0 ? 0 : last) * strides[axis];
      source_strides[axis] = 0;
    } else {
      source = corner + (first < 0 ? -first : last - 1) * strides[axis];
      source_strides[axis] = -strides[axis];
    }
    copy_strided(routines, args.pool, box, source, source_strides, corner + first * strides[axis],
                 strides);
  }
};

}  // namespace

Offer offer_slice(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!has_constant_parameters(context, node)) return Declined{"its ranges are not constant"};
  const Shape& shape = context.shape(node.input(0));
  const auto list = [&](size_t input) { return context.constant(node.input(input)); };
  SliceRanges ranges = slice_ranges(node, shape, list(1), list(2), list(3), list(4));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // A step that is never taken may be too large to multiply.
    if (ranges.output[axis] == 1) ranges.steps[axis] = 1;
  }
  const Layout layout = context.layout(node.input(0));
  Claim claim = start_claim(context, id, "slice");
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(node.output(), layout)};
  if (layout == Layout::ChannelsLast) {
    Shape all_channels = ranges.output;
    all_channels[1] = shape[1];
    if (all_channels == shape && std::all_of(ranges.steps.begin(), ranges.steps.end(),
                                             [](int64_t step) { return step == 1; })) {
      claim.output_channel_starts = {ranges.starts[1]};
    }
  }
  claim.kernel = make_kernel([&routines = routines_for(context), shape, ranges,
                              layout](const KernelArgs& args) {
    Shape strides = buffer_strides(shape, layout, args.inputs[0]);
    const float* first = args.inputs[0].as<float>();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      first += ranges.starts[axis] * strides[axis];
      strides[axis] *= ranges.steps[axis];
    }
    if (first == args.outputs[0].data) return;
    copy_strided(routines, args.pool, ranges.output, first, strides, args.outputs[0].as<float>(),
                 buffer_strides(ranges.output, layout, args.outputs[0]));
  });
  return claim;
}

Offer offer_pad(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<float> value = node.input(2) == ValueId::None
                                         ? node.attributes.real("value", 0)
                                         : scalar_constant(context, node.input(2));
  if (!value || !has_constant_parameters(context, node)) {
    return Declined{"its amounts or its value are not constant"};
  }
  const Shape& shape = context.shape(node.input(0));
  const Padding padding =
      padding_of(node, shape, context.constant(node.input(1)), context.constant(node.input(3)));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [least, most] = std::minmax({padding.begin[axis], padding.end[axis]});
    if (least < 0 || padding.mode == PadMode::Wrap ||
        (padding.mode == PadMode::Reflect && most >= shape[axis])) {
      return Declined{"it crops, wraps or reflects more than once"};
    }
  }
  const Layout layout = context.layout(node.input(0));
  Claim claim = start_claim(context, id, "pad");
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(node.output(), layout)};
  claim.kernel = make_kernel(PaddedCopy{routines_for(context), shape, layout, padding, *value});
  return claim;
}

Offer offer_concat(ClaimContext& context, NodeId id) {
  // The layout that most of the elements are already in.
  int64_t lead = 0;
  for (const ValueId input : context.graph()[id].inputs) {
    const int64_t elements = context.shape(input).elements();
    lead += context.layout(input) == Layout::ChannelsLast ? elements : -elements;
  }
  return claim_parts(context, id, true, lead >= 0 ? Layout::ChannelsLast : Layout::Plain);
}

Offer offer_split(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (std::count(node.outputs.begin(), node.outputs.end(), ValueId::None) > 0) {
    return Declined{"it omits an output"};
  }
  return claim_parts(context, id, false, context.layout(node.input(0)));
}

}  // namespace octet::fp32
