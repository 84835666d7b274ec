// Concat, Split, Slice and Pad: operators between a whole and boxes inside it.

#include "providers/fp32/activation.h"
#include "providers/fp32/loops.h"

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

  void operator()(const KernelArgs& args) const {
    const Buffer& all = joins ? args.outputs[0] : args.inputs[0];
    const Shape all_strides = buffer_strides(whole, layout, all);
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const Buffer& part = joins ? args.inputs[i] : args.outputs[i];
      float* place = all.as<float>() + starts[i] * all_strides[axis];
      if (part.data == place) continue;
      Shape shape = whole;
      shape[axis] = starts[i + 1] - starts[i];
      const Shape strides = buffer_strides(shape, layout, part);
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
  PartsCopy copy{routines_for(context.isa()), shape,
                 resolve_axis(node.attributes.integer("axis", 0), shape.size()), layout, joins};
  Claim claim = start_claim(context, id, joins ? "concat" : "split");
  (joins ? claim.outputs : claim.inputs) = {operand(whole, layout)};
  for (const ValueId part : joins ? node.inputs : node.outputs) {
    (joins ? claim.inputs : claim.outputs).push_back(operand(part, layout));
    if (layout == Layout::ChannelsLast && copy.axis == 1) {
      (joins ? claim.input_channel_starts : claim.output_channel_starts)
          .push_back(copy.starts.back());
    }
    copy.starts.push_back(copy.starts.back() + context.shape(part)[copy.axis]);
  }
  claim.kernel = make_kernel(std::move(copy));
  return claim;
}

}  // namespace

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
