// Transpose, and the operators that come to a Transpose between two Reshapes: DepthToSpace,
// SpaceToDepth, and channel and pixel shuffles. Each is one strided copy, from either layout.

#include "ops/params/movement.h"
#include "providers/fp32/strided_view.h"
#include "providers/movement/alias.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

/// The input is reshaped to `split`, transposed by `permutation`, and reshaped to the output.
struct Rearrangement {
  Shape split;
  Shape permutation;

  Shape permuted(const Shape& values) const {
    Shape result;
    for (const int64_t axis : permutation) result.push_back(values[axis]);
    return result;
  }
};

/// The strides under the shape `fine`, if that only cuts the axes of `shape` into factors.
std::optional<Shape> refined_strides(const Shape& shape, const Shape& strides, const Shape& fine) {
  Shape result = fine;
  size_t axis = shape.size();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t i = fine.size(); i-- > 0;) {
    while (left == 1 && axis > 0) {
      left = shape[--axis];
      stride = strides[axis];
    }
    if (left % fine[i] != 0) return std::nullopt;
    result[i] = stride;
    stride *= fine[i];
    left /= fine[i];
  }
  return result;
}

/// One end of the copy.
struct Side {
  Shape shape;
  Shape fine;
  Layout layout;

  /// Falls back to `Plain` where the reshape cuts across axes.
  Side(const Shape& own, const Shape& reshaped, Layout wanted)
      : shape(own), fine(reshaped), layout(own.size() > 2 ? wanted : Layout::Plain) {
    if (!refined_strides(shape, strides_of(shape), fine)) layout = Layout::Plain;
  }

  Shape strides(const Buffer& buffer) const {
    if (layout == Layout::Plain) return strides_of(fine);
    return *refined_strides(shape, strides_of(shape, layout, buffer.pixel_stride), fine);
  }
};

Claim claim_rearrangement(ClaimContext& context, Claim claim, ValueId input, ValueId output,
                          const Rearrangement& how, Layout output_layout) {
  const Side in(context.shape(input), how.split, context.layout(input));
  const Side out(context.shape(output), how.permuted(how.split), output_layout);
  claim.inputs = {operand(input, in.layout)};
  claim.outputs = {operand(output, out.layout)};
  claim.kernel =
      make_kernel([&routines = routines_for(context), how, in, out](const KernelArgs& args) {
        copy_strided(routines, args.pool, out.fine, args.inputs[0].as<float>(),
                     how.permuted(in.strides(args.inputs[0])), args.outputs[0].as<float>(),
                     out.strides(args.outputs[0]));
      });
  return claim;
}

Rearrangement rearrangement_of(const ClaimContext& context, const Node& transpose) {
  const Shape& shape = context.shape(transpose.input(0));
  return {shape, transpose_permutation(transpose, shape.size())};
}

/// Images stay channels-last, unless they have too few channels to gain from it or leave the graph.
Layout image_layout(const ClaimContext& context, ValueId input, ValueId output) {
  const Shape& shape = context.shape(output);
  const bool same_rank = shape.size() == context.shape(input).size() && shape.size() > 2;
  return same_rank && shape[1] > 1 && !context.uses().consumers(output).empty()
             ? context.layout(input)
             : Layout::Plain;
}

bool interleaves_channel_halves(const Shape& in, const Shape& out, const Rearrangement& how) {
  return in.size() == 4 && in == out && how.permutation == Shape{0, 2, 1, 3, 4} &&
         how.split == Shape{in[0], 2, in[1] / 2, in[2], in[3]};
}

/// ShuffleNet's shuffle. Its halves usually come from a Concat, which is then never made.
Claim claim_interleave(ClaimContext& context, Claim claim, ValueId input, ValueId output) {
  const Shape& shape = context.shape(input);
  const int64_t half = shape[1] / 2;
  const Node* concat = look_through(context, input, "Concat");
  if (concat && concat->inputs.size() == 2 && context.shape(concat->input(0))[1] == half) {
    claim.nodes.push_back(context.uses().producer(input));
    claim.inputs = {operand(concat->input(0)), operand(concat->input(1))};
  } else {
    claim.inputs = {operand(input)};
  }
  claim.outputs = {operand(output)};
  claim.kernel = make_kernel([&routines = routines_for(context), half,
                              pixels = shape.elements() / shape[1]](const KernelArgs& args) {
    const ConstRows a = pixels_of(args.inputs[0]);
    const ConstRows b = args.inputs.size() == 2 ? pixels_of(args.inputs[1]) : from(a, 0, half);
    args.pool.parallel_ranges(pixels, grain_rows(2 * half), [&](int64_t begin, int64_t end, int) {
      routines.interleave(from(a, begin), from(b, begin), {end - begin, half},
                          from(writable_pixels_of(args.outputs[0]), begin));
    });
  });
  return claim;
}

}  // namespace

Offer offer_transpose(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (claim_alias(context, id, node.input(0), node.output())) return Declined{"it moves nothing"};
  return claim_rearrangement(context, start_claim(context, id, "transpose"), node.input(0),
                             node.output(), rearrangement_of(context, node), Layout::Plain);
}

Offer offer_shuffle(ClaimContext& context, NodeId id) {
  const Node& first = context.graph()[id];
  const ValueId input = first.input(0);
  Claim claim = start_claim(context, id, "shuffle");
  // From plain memory the Reshapes are free, and the Transpose may be as well.
  const Node* transpose = context.layout(input) == Layout::ChannelsLast
                              ? follow(context, first.output(), "Transpose", claim.nodes)
                              : nullptr;
  if (!transpose || context.shape(first.output()).size() <= context.shape(input).size()) {
    return Declined{"it does not split the axes of an image for a Transpose"};
  }
  const Node* last = follow(context, transpose->output(), "Reshape", claim.nodes);
  const ValueId output = (last ? last : transpose)->output();
  const Rearrangement how = rearrangement_of(context, *transpose);
  if (interleaves_channel_halves(context.shape(input), context.shape(output), how)) {
    return claim_interleave(context, std::move(claim), input, output);
  }
  return claim_rearrangement(context, std::move(claim), input, output, how,
                             image_layout(context, input, output));
}

Offer offer_depth_to_space(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Shape& in = context.shape(node.input(0));
  const Shape& out = context.shape(node.output());
  const int64_t block = node.attributes.integer("blocksize");
  const bool blocks_first = node.attributes.text("mode", "DCR") == "DCR";
  Rearrangement how;
  if (node.is("SpaceToDepth")) {
    how = {{in[0], in[1], out[2], block, out[3], block},
           blocks_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4}};
  } else if (blocks_first) {
    how = {{in[0], block, block, out[1], in[2], in[3]}, {0, 3, 4, 1, 5, 2}};
  } else {
    how = {{in[0], out[1], block, block, in[2], in[3]}, {0, 1, 4, 2, 5, 3}};
  }
  return claim_rearrangement(context, start_claim(context, id, "shuffle"), node.input(0),
                             node.output(), how,
                             image_layout(context, node.input(0), node.output()));
}

}  // namespace octet::fp32
