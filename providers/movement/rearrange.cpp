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

Rearrangement rearrangement_of(const Node& node, const ShapeTable& shapes) {
  const Shape& in = shapes[node.input(0)];
  if (node.is("Transpose")) return {in, transpose_permutation(node, in.size())};
  const Shape& out = shapes[node.output()];
  const int64_t block = node.attributes.integer("blocksize");
  const bool blocks_first = node.attributes.text("mode", "DCR") == "DCR";
  if (node.is("SpaceToDepth")) {
    return {{in[0], in[1], out[2], block, out[3], block},
            blocks_first ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4}};
  }
  if (blocks_first) return {{in[0], block, block, out[1], in[2], in[3]}, {0, 3, 4, 1, 5, 2}};
  return {{in[0], out[1], block, block, in[2], in[3]}, {0, 1, 4, 2, 5, 3}};
}

/// The strides of one end of the copy under the shape `fine`; none if that joins axes that are
/// apart.
std::optional<Shape> fine_strides(const Shape& shape, Layout layout, int64_t pixel_stride,
                                  const Shape& fine) {
  if (layout == Layout::Plain) return strides_of(fine);
  return reshaped_strides(shape, strides_of(shape, layout, pixel_stride), fine);
}

/// `node` rearranges `input` into `output`, with or without Reshapes around it.
Claim claim_copy(ClaimContext& context, const char* name, ValueId input, const Node& node,
                 ValueId output, Layout output_layout, const Mover& mover) {
  const auto settle = [&](ValueId value, Layout wanted) {
    const auto allows_gaps = [node, value, permutes = value == output](const ShapeTable& shapes) {
      const Rearrangement how = rearrangement_of(node, shapes);
      return fine_strides(shapes[value], Layout::ChannelsLast, shapes[value][1] + 1,
                          permutes ? how.permuted(how.split) : how.split)
          .has_value();
    };
    return operand(
        value, wanted == Layout::ChannelsLast && context.ask(allows_gaps) ? wanted : Layout::Plain);
  };
  const Operand in = settle(input, context.layout(input));
  const Operand out = settle(output, output_layout);
  Claim claim = start_claim({}, name);
  claim.inputs = {in};
  claim.outputs = {out};
  claim.bind = [=, &mover](const ShapeTable& shapes, Target& /*target*/) {
    return make_kernel([&mover, in, out, how = rearrangement_of(node, shapes), from = shapes[input],
                        to = shapes[output]](const KernelArgs& args) {
      const Shape fine = how.permuted(how.split);
      copy_strided(
          mover, args.pool, fine, args.inputs[0].data,
          how.permuted(*fine_strides(from, in.layout, args.inputs[0].pixel_stride, how.split)),
          args.outputs[0].data, *fine_strides(to, out.layout, args.outputs[0].pixel_stride, fine));
    });
  };
  return claim;
}

}  // namespace

Claim claim_shuffle(ClaimContext& context, ValueId input, const Node& node, ValueId output,
                    const Mover& mover) {
  // Images stay channels-last, unless they have too few channels to gain from it or leave the
  // graph.
  const bool image = context.rank(output) == context.rank(input) && context.rank(output) > 2 &&
                     !context.guards().is_one(output, 1) &&
                     !context.uses().consumers(output).empty();
  return claim_copy(context, "shuffle", input, node, output,
                    image ? context.layout(input) : Layout::Plain, mover);
}

Claim claim_rearrangement(ClaimContext& context, const Node& node, const Mover& mover) {
  if (!node.is("Transpose"))
    return claim_shuffle(context, node.input(0), node, node.output(), mover);
  return claim_copy(context, "transpose", node.input(0), node, node.output(), Layout::Plain, mover);
}

}  // namespace octet
