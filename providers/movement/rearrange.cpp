// Transpose, and the operators that come to a Transpose between two Reshapes: DepthToSpace,
// SpaceToDepth, and channel and pixel shuffles. Each is one strided copy, from either layout.

#include "ops/params/movement.h"
#include "providers/movement/copies.h"

namespace octet {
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

/// One end of the copy.
struct Side {
  Shape shape;
  Shape fine;
  Layout layout;

  /// Falls back to `Plain` where the reshape joins axes that may be apart in memory.
  Side(const Shape& own, const Shape& reshaped, Layout wanted)
      : shape(own), fine(reshaped), layout(own.size() > 2 ? wanted : Layout::Plain) {
    if (layout == Layout::ChannelsLast &&
        !reshaped_strides(shape, strides_of(shape, layout, shape[1] + 1), fine)) {
      layout = Layout::Plain;
    }
  }

  Shape strides(const Buffer& buffer) const {
    if (layout == Layout::Plain) return strides_of(fine);
    return *reshaped_strides(shape, strides_of(shape, layout, buffer), fine);
  }
};

Claim claim_copy(ClaimContext& context, const char* name, ValueId input, ValueId output,
                 const Rearrangement& how, Layout output_layout, const Mover& mover) {
  Claim claim = start_claim({}, name);
  const Side in(context.shape(input), how.split, context.layout(input));
  const Side out(context.shape(output), how.permuted(how.split), output_layout);
  claim.inputs = {operand(input, in.layout)};
  claim.outputs = {operand(output, out.layout)};
  claim.kernel = make_kernel([&mover, how, in, out](const KernelArgs& args) {
    copy_strided(mover, args.pool, out.fine, args.inputs[0].data,
                 how.permuted(in.strides(args.inputs[0])), args.outputs[0].data,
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

}  // namespace

Claim claim_shuffle(ClaimContext& context, ValueId input, const Node& transpose, ValueId output,
                    const Mover& mover) {
  return claim_copy(context, "shuffle", input, output, rearrangement_of(context, transpose),
                    image_layout(context, input, output), mover);
}

Claim claim_rearrangement(ClaimContext& context, const Node& node, const Mover& mover) {
  if (node.is("Transpose")) {
    return claim_copy(context, "transpose", node.input(0), node.output(),
                      rearrangement_of(context, node), Layout::Plain, mover);
  }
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
  return claim_copy(context, "shuffle", node.input(0), node.output(), how,
                    image_layout(context, node.input(0), node.output()), mover);
}

}  // namespace octet
