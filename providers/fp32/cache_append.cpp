// The Concat that adds new tokens to a decoder's cache. It is the cache's one copy, and reads the
// new tokens through the nodes that split them into heads.

#include "ops/common/checks.h"
#include "providers/fp32/offers.h"
#include "providers/movement/strided_view.h"

namespace octet::fp32 {

Offer offer_cache_append(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId past = node.input(0);
  const size_t rank = context.rank(past);
  if (node.inputs.size() != 2 || rank < 4 || axis_attribute(node, rank, 0) + 2 != rank ||
      context.uses().producer(past) != NodeId::None || context.graph().constant(past)) {
    return Declined{"it does not add rows to an input"};
  }
  const StridedView view = deepest_view(context, node.input(1));
  Claim claim = start_claim({id}, "append");
  claim.inputs = {{past}};
  view.add_to(claim);
  claim.outputs = {{node.output()}};
  claim.bind = [&node, view, rank](const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[node.input(1)];
    return make_kernel([&routines = routines_for(target), fresh = *view.matrices(shapes, shape),
                        heads = product(shape, 0, rank - 2), old = shapes[node.input(0)][rank - 2],
                        added = Extent{shape[rank - 2], shape.back()}](const KernelArgs& args) {
      const int64_t size = added.columns, floats = (old + added.rows) * size;
      args.pool.parallel_ranges(heads, grain_rows(floats), [&](int64_t head, int64_t end, int) {
        for (; head < end; ++head) {
          float* to = args.outputs[0].as<float>() + head * floats;
          routines.copy({args.inputs[0].as<float>() + head * old * size, size}, {old, size},
                        {to, size});
          routines.copy({args.inputs[1].as<float>() + fresh.start(head), fresh.row_stride}, added,
                        {to + old * size, size});
        }
      });
    });
  };
  return claim;
}

}  // namespace octet::fp32
