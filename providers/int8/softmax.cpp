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
  const Shape& shape = context.shape(node.input(0));
  const bool flattens = node.opset < 13;
  const AxisSplit split(shape, axis_attribute(node, shape.size(), flattens ? 1 : -1));
  if (!flattens && split.inner != 1) return Declined{"its axis is not the last"};
  const Matrix matrix({split.outer, split.length * split.inner}, Layout::Plain);
  if (matrix.columns > kLongestSoftmax) return Declined{"its axis is too long"};
  Cursor cursor{context, node.output(), {id, source->node}};
  const std::optional<Sink> sink = match_sink(cursor);
  if (!sink) return kOutputNotQuantized;
  if (!(1 / sink->scale < kLargestRounded)) return kScalesFarApart;

  Claim claim = start_claim(context, cursor, "softmax");
  claim.inputs = {{source->bytes}};
  claim.outputs = {{cursor.value}};
  claim.thread_scratch = round_up(matrix.columns, kChannelPadding) * sizeof(float);
  const SoftmaxParameters parameters{source->scale, 1 / sink->scale, sink->rounding};
  claim.kernel = make_kernel(
      [&kernels = kernels_for(context.isa()), matrix, parameters](const KernelArgs& args) {
        args.pool.parallel_ranges(
            matrix.rows, matrix.grain(), [&](int64_t row, int64_t end, int thread) {
              kernels.softmax({end - row, matrix.columns}, matrix.in(args.inputs[0], row),
                              matrix.out(args.outputs[0], row), parameters,
                              args.thread_scratch(thread));
            });
      });
  return claim;
}

}  // namespace octet::int8
