// Operators that only move floats, and the shuffles that exporters spell as Reshape, Transpose and
// Reshape.

#include "ops/params/movement.h"

#include "providers/fp32/offers.h"
#include "providers/movement/alias.h"
#include "providers/movement/copies.h"

namespace octet::fp32 {
namespace {

bool interleaves_channel_halves(const ClaimContext& context, ValueId input, const Node& transpose,
                                ValueId output) {
  if (context.rank(input) != 4 || context.rank(transpose.input(0)) != 5 ||
      transpose_permutation(transpose, 5) != Shape{0, 2, 1, 3, 4})
    return false;
  return context.same_shape(input, output) &&
         context.ask([input, split = transpose.input(0)](const ShapeTable& shapes) {
           const Shape& in = shapes[input];
           return shapes[split] == Shape{in[0], 2, in[1] / 2, in[2], in[3]};
         });
}

/// ShuffleNet's shuffle. Its halves usually come from a Concat, which is then never made.
Claim claim_interleave(ClaimContext& context, const Cursor& cursor, ValueId input) {
  Claim claim = start_claim(cursor.nodes, "shuffle");
  const int64_t half = context.extent(input, 1) / 2;
  const Node* concat = context.look_through(input, "Concat");
  if (concat && concat->inputs.size() == 2 && context.extent(concat->input(0), 1) == half) {
    claim.nodes.push_back(context.uses().producer(input));
    claim.inputs = {operand(concat->input(0)), operand(concat->input(1))};
  } else {
    claim.inputs = {operand(input)};
  }
  claim.outputs = {operand(cursor.value)};
  claim.bind = [input, half](const ShapeTable& shapes, Target& target) {
    return make_kernel([&routines = routines_for(target), half,
                        pixels = shapes[input].elements() / (2 * half)](const KernelArgs& args) {
      const Rows<const float> a = pixels_of(args.inputs[0]);
      const Rows<const float> b =
          args.inputs.size() == 2 ? pixels_of(args.inputs[1]) : from(a, 0, half);
      args.pool.parallel_ranges(pixels, grain_rows(2 * half), [&](int64_t begin, int64_t end, int) {
        routines.interleave(from(a, begin), from(b, begin), {end - begin, half},
                            from(writable_pixels_of(args.outputs[0]), begin));
      });
    });
  };
  return claim;
}

}  // namespace

Offer offer_movement(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (claim_alias(context, id, node.input(0), node.output())) return Declined{"it moves nothing"};
  Offer offer = offer_copy(context, node, routines_for(context).mover);
  if (auto* claim = std::get_if<Claim>(&offer)) claim->nodes = {id};
  return offer;
}

Offer offer_shuffle(ClaimContext& context, NodeId id) {
  const ValueId input = context.graph()[id].input(0);
  Cursor cursor = Cursor::after(context, id);
  // From plain memory the Reshapes are free, and the Transpose may be as well.
  const Node* transpose =
      context.layout(input) == Layout::ChannelsLast ? cursor.take("Transpose") : nullptr;
  if (!transpose || context.rank(cursor.value) <= context.rank(input)) {
    return Declined{"it does not split the axes of an image for a Transpose"};
  }
  cursor.take("Reshape");
  if (interleaves_channel_halves(context, input, *transpose, cursor.value)) {
    return claim_interleave(context, cursor, input);
  }
  Claim claim =
      claim_shuffle(context, input, *transpose, cursor.value, routines_for(context).mover);
  claim.nodes = cursor.nodes;
  return claim;
}

}  // namespace octet::fp32
