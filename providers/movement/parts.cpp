// Concat, Split, Slice and Pad: operators between a whole and boxes inside it.

#include <algorithm>
#include <cstring>

#include "ops/common/checks.h"
#include "ops/params/movement.h"
#include "providers/movement/copies.h"

namespace octet {
namespace {

/// Copies between a whole and its consecutive parts along an axis.
struct PartsCopy {
  const Mover& mover;
  Shape whole;
  size_t axis;
  Layout layout;
  bool joins;
  const std::vector<Operand>& parts;
  std::vector<int64_t> starts = {0};  ///< Of each part, and then the end.

  void operator()(const KernelArgs& args) const {
    const Buffer& all = joins ? args.outputs[0] : args.inputs[0];
    const Shape all_strides = strides_of(whole, layout, all);
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const Buffer& part = joins ? args.inputs[i] : args.outputs[i];
      void* place = element_at(mover, all.data, starts[i] * all_strides[axis]);
      if (part.data == place) continue;
      Shape shape = whole;
      shape[axis] = starts[i + 1] - starts[i];
      const Shape strides = strides_of(shape, parts[i].layout, part);
      if (joins) {
        copy_strided(mover, args.pool, shape, part.data, strides, place, all_strides);
      } else {
        copy_strided(mover, args.pool, shape, place, all_strides, part.data, strides);
      }
    }
  }
};

Claim claim_parts(ClaimContext& context, const Node& node, const Mover& mover, bool joins,
                  Layout layout) {
  const ValueId whole = joins ? node.output() : node.input(0);
  const size_t axis = axis_attribute(node, context.rank(whole), 0);
  Claim claim = start_claim({}, joins ? "concat" : "split");
  (joins ? claim.outputs : claim.inputs).push_back(operand(whole, layout));
  std::vector<Operand>& parts = joins ? claim.inputs : claim.outputs;
  int64_t channel = 0;
  for (const ValueId part : joins ? node.inputs : node.outputs) {
    if (context.is_empty(part)) continue;
    // A copy that must be made anyway can change the layout too.
    parts.push_back(
        operand(part, joins && layout == Layout::Plain ? context.layout(part) : layout));
    if (layout == Layout::ChannelsLast && axis == 1) {
      (joins ? claim.input_channel_starts : claim.output_channel_starts).push_back(channel);
      channel += context.extent(part, 1);
    }
  }
  claim.bind = [=, &mover](const ShapeTable& shapes, Target& /*target*/) {
    PartsCopy copy{mover, shapes[whole], axis, layout, joins, parts};
    for (const Operand& part : parts)
      copy.starts.push_back(copy.starts.back() + shapes[part.value][axis]);
    return make_kernel(std::move(copy));
  };
  return claim;
}

/// Copies the input into the middle of the output, and then fills the margins axis by axis.
struct PaddedCopy {
  const Mover& mover;
  Shape shape;
  Layout layout;
  Padding padding;
  uint64_t value;  ///< The bytes of the constant.

  void operator()(const KernelArgs& args) const {
    const Shape strides = strides_of(padding.output, layout, args.outputs[0]);
    void* corner = args.outputs[0].data;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      corner = element_at(mover, corner, padding.begin[axis] * strides[axis]);
    }
    copy_strided(mover, args.pool, shape, args.inputs[0].data,
                 strides_of(shape, layout, args.inputs[0]), corner, strides);
    Shape filled = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      fill_margin(args, filled, strides, corner, axis, -padding.begin[axis], padding.begin[axis]);
      fill_margin(args, filled, strides, corner, axis, shape[axis], padding.end[axis]);
      corner = element_at(mover, corner, -padding.begin[axis] * strides[axis]);
      filled[axis] = padding.output[axis];
    }
  }

  /// Fills `count` positions along an axis from `first` on, beside the box at `corner`.
  void fill_margin(const KernelArgs& args, Shape box, const Shape& strides, void* corner,
                   size_t axis, int64_t first, int64_t count) const {
    if (count == 0) return;
    const int64_t last = box[axis] - 1;
    box[axis] = count;
    const void* source = &value;
    const auto at = [&](int64_t index) { return element_at(mover, corner, index * strides[axis]); };
    Shape source_strides = strides;
    if (padding.mode == PadMode::Constant) {
      std::fill(source_strides.begin(), source_strides.end(), 0);
    } else if (padding.mode == PadMode::Edge) {
      source = at(first < 0 ? 0 : last);
      source_strides[axis] = 0;
    } else {
      source = at(first < 0 ? -first : last - 1);
      source_strides[axis] = -strides[axis];
    }
    copy_strided(mover, args.pool, box, source, source_strides, at(first), strides);
  }
};

SliceRanges ranges_of(const Node& node, const ShapeTable& shapes) {
  const auto list = [&](size_t input) { return shapes.elements(node.input(input)); };
  SliceRanges ranges =
      slice_ranges(node, shapes[node.input(0)], list(1), list(2), list(3), list(4));
  for (size_t axis = 0; axis < ranges.steps.size(); ++axis) {
    // A step that is never taken may be too large to multiply.
    if (ranges.output[axis] == 1) ranges.steps[axis] = 1;
  }
  return ranges;
}

Offer offer_slice(ClaimContext& context, const Node& node, const Mover& mover) {
  if (!has_known_parameters(context, node)) return Declined{"its ranges are not constant"};
  const Layout layout = context.layout(node.input(0));
  Claim claim = start_claim({}, "slice");
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(node.output(), layout)};
  if (layout == Layout::ChannelsLast) {
    if (const auto first = first_sliced_channel(context, node))
      claim.output_channel_starts = {*first};
  }
  claim.bind = [&mover, node, layout](const ShapeTable& shapes, Target& /*target*/) {
    return make_kernel([&mover, layout, shape = shapes[node.input(0)],
                        ranges = ranges_of(node, shapes)](const KernelArgs& args) {
      Shape strides = strides_of(shape, layout, args.inputs[0]);
      void* first = args.inputs[0].data;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        first = element_at(mover, first, ranges.starts[axis] * strides[axis]);
        strides[axis] *= ranges.steps[axis];
      }
      if (first == args.outputs[0].data) return;
      copy_strided(mover, args.pool, ranges.output, first, strides, args.outputs[0].data,
                   strides_of(ranges.output, layout, args.outputs[0]));
    });
  };
  return claim;
}

Padding margins_of(const Node& node, const ShapeTable& shapes) {
  return padding_of(node, shapes[node.input(0)], shapes.elements(node.input(1)),
                    shapes.elements(node.input(3)));
}

bool only_adds_margins(const Padding& padding, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto [least, most] = std::minmax({padding.begin[axis], padding.end[axis]});
    if (least < 0 || (padding.mode == PadMode::Reflect && most >= shape[axis])) return false;
  }
  return padding.mode != PadMode::Wrap;
}

Offer offer_pad(ClaimContext& context, const Node& node, const Mover& mover) {
  const Tensor* fill = context.single_constant(node.input(2));
  if (!has_known_parameters(context, node) || (!fill && node.input(2) != ValueId::None)) {
    return Declined{"its amounts or its value are not constant"};
  }
  if (!context.ask([node](const ShapeTable& s) {
        return only_adds_margins(margins_of(node, s), s[node.input(0)]);
      })) {
    return Declined{"it crops, wraps or reflects more than once"};
  }
  const Layout layout = context.layout(node.input(0));
  Claim claim = start_claim({}, "pad");
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(node.output(), layout)};
  uint64_t value = 0;
  if (fill) {
    std::memcpy(&value, fill->data(), mover.element_bytes);
  } else if (context.type(node.input(0)) == DataType::Float32) {
    const float attribute = node.attributes.real("value", 0);
    std::memcpy(&value, &attribute, sizeof attribute);
  }
  claim.bind = [&mover, node, layout, value](const ShapeTable& shapes, Target& /*target*/) {
    return make_kernel(
        PaddedCopy{mover, shapes[node.input(0)], layout, margins_of(node, shapes), value});
  };
  return claim;
}

Offer offer_concat(ClaimContext& context, const Node& node, const Mover& mover) {
  std::vector<Operand> parts;
  for (const ValueId input : node.inputs) parts.push_back({input, context.layout(input)});
  // The layout that most of the elements are already in.
  const auto mostly_channels_last = [parts](const ShapeTable& shapes) {
    int64_t lead = 0;
    for (const Operand& part : parts)
      lead += (part.layout == Layout::Plain ? -1 : 1) * shapes[part.value].elements();
    return lead >= 0;
  };
  const auto is_plain = [](const Operand& part) { return part.layout == Layout::Plain; };
  const bool plain = std::ranges::all_of(parts, is_plain) || !context.ask(mostly_channels_last);
  return claim_parts(context, node, mover, true, plain ? Layout::Plain : Layout::ChannelsLast);
}

Offer offer_split(ClaimContext& context, const Node& node, const Mover& mover) {
  if (std::count(node.outputs.begin(), node.outputs.end(), ValueId::None) > 0) {
    return Declined{"it omits an output"};
  }
  return claim_parts(context, node, mover, false, context.layout(node.input(0)));
}

}  // namespace

bool has_known_parameters(const ClaimContext& context, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(),
                     [&](ValueId value) { return context.known_at_bind(value); });
}

std::optional<int64_t> first_sliced_channel(const ClaimContext& context, const Node& node) {
  return context.ask([node](const ShapeTable& shapes) {
    const Shape& input = shapes[node.input(0)];
    const SliceRanges ranges = ranges_of(node, shapes);
    Shape all_channels = ranges.output;
    all_channels[1] = input[1];
    const bool adjacent = std::ranges::all_of(ranges.steps, [](int64_t step) { return step == 1; });
    return all_channels == input && adjacent ? std::optional(ranges.starts[1]) : std::nullopt;
  });
}

Offer offer_copy(ClaimContext& context, const Node& node, const Mover& mover) {
  if (node.is("Concat")) return offer_concat(context, node, mover);
  if (node.is("Split")) return offer_split(context, node, mover);
  if (node.is("Slice")) return offer_slice(context, node, mover);
  if (node.is("Pad")) return offer_pad(context, node, mover);
  if (is_any(node, {"Transpose", "DepthToSpace", "SpaceToDepth"}))
    return claim_rearrangement(context, node, mover);
  return Declined{"it is not a strided copy"};
}

}  // namespace octet
