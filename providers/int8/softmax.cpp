// Softmax along the last axis, between bytes and bytes.

#include "ops/common/checks.h"
#include "ops/common/shapes.h"
#include "providers/int8/offers.h"
#include "runtime/aligned.h"

namespace octet::int8 {

Offer offer_softmax(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = unsigned_source(context, node.input(0));
  if (!source) return not_quantized(context, node.input(0));
  const bool flattens = node.opset < 13;
  const auto split_of = [x = node.input(0), axis = axis_attribute(node, context.rank(node.input(0)),
                                                                  flattens ? 1 : -1)](
                            const ShapeTable& shapes) { return AxisSplit(shapes[x], axis); };
  const auto [last, too_long] = context.ask([split_of](const ShapeTable& shapes) {
    const AxisSplit split = split_of(shapes);
    return std::pair(split.inner == 1, split.length * split.inner > kLongestSoftmax);
  });
  if (!flattens && !last) return Declined{"its axis is not the last"};
  if (too_long) return Declined{"its axis is too long"};
  Cursor cursor{context, node.output(), {id, source->node}};
  const std::optional<Sink> sink = match_sink(cursor);
  if (!sink) return kOutputNotQuantized;
  if (!(1 / sink->scale < kLargestRounded)) return kScalesFarApart;

  Claim claim = start_claim(context, cursor, "softmax");
  claim.inputs = {{source->bytes}};
  claim.outputs = {{cursor.value}};
  const SoftmaxParameters parameters{source->scale, 1 / sink->scale, sink->rounding};
  claim.bind = [split_of, parameters](const ShapeTable& shapes, Target& target) {
    const AxisSplit split = split_of(shapes);
    const Matrix matrix({split.outer, split.length * split.inner}, Layout::Plain);
    const auto run = [&kernels = kernels_for(target.isa()), matrix,
                      parameters](const KernelArgs& args) {
      args.pool.parallel_ranges(
          matrix.rows, matrix.grain(), [&](int64_t row, int64_t end, int thread) {
            kernels.softmax({end - row, matrix.columns}, matrix.in(args.inputs[0], row),
                            matrix.out(args.outputs[0], row), parameters,
                            args.thread_scratch(thread));
          });
    };
    return make_kernel(
        run, {.thread_scratch = round_up(matrix.columns, kChannelPadding) * sizeof(float)});
  };
  return claim;
}

}  // namespace octet::int8
