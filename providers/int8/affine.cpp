#include "providers/int8/affine.h"

#include <cmath>

#include "ops/patterns/channel_affine.h"
#include "providers/int8/offers.h"

namespace octet::int8 {
namespace {

const Declined kNotByChannel{"its other inputs are not constants for each channel"};

/// Takes the rest of the stage, from the real values that `affine` has made so far.
std::optional<AffineStage> finish_stage(Cursor& cursor, const Scaling& input,
                                        ChannelAffine affine) {
  take_affine(cursor, affine);
  const std::optional<Sink> sink = match_sink(cursor);
  if (!sink) return std::nullopt;
  const size_t channels = affine.scales.size();
  AffineStage stage{std::vector<float>(channels + kChannelPadding),
                    std::vector<float>(channels + kChannelPadding), sink->rounding};
  for (size_t c = 0; c < channels; ++c) {
    const double multiplier = affine.scales[c] * input.scale / sink->scale;
    const double offset = affine.shifts[c] / sink->scale - multiplier * input.zero_point;
    if (!(std::abs(multiplier) <= kLargestByteMultiplier && std::abs(offset) < kLargestRounded)) {
      return std::nullopt;
    }
    stage.multipliers[c] = static_cast<float>(multiplier);
    stage.offsets[c] = static_cast<float>(offset);
  }
  return stage;
}

}  // namespace

std::optional<AffineStage> match_affine_stage(const ClaimContext& context, Cursor& cursor) {
  Cursor ahead = cursor;
  const Node* dequantize = ahead.next("DequantizeLinear");
  const auto scaling = dequantize ? scaling_of(cursor.context, *dequantize) : std::nullopt;
  if (!scaling || scaling->is_signed) return std::nullopt;
  ahead.advance();

  auto stage =
      finish_stage(ahead, *scaling,
                   ChannelAffine({context.rank(ahead.value), 1, context.extent(ahead.value, 1)}));
  if (stage) cursor.move_to(std::move(ahead));
  return stage;
}

Offer offer_affine(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const bool constant_first = !node.is("BatchNormalization") && context.constant(node.input(0));
  const ValueId input = node.input(constant_first ? 1 : 0);
  const std::optional<Source> source = unsigned_source(context, input);
  if (!source) return not_quantized(context, input);
  const size_t rank = context.rank(input);
  if (!context.constant(other_input(node, input))) return kNotByChannel;
  for (const Layout layout : {Layout::ChannelsLast, Layout::Plain}) {
    if (rank < (layout == Layout::Plain ? 1 : 3)) continue;
    const size_t axis = layout == Layout::Plain ? rank - 1 : 1;
    ChannelAffine affine({rank, axis, context.extent(input, axis)});
    if (!compose_affine(context, node, input, affine)) continue;
    Cursor cursor{context, node.output(), {id, source->node}};
    std::optional<AffineStage> stage = finish_stage(cursor, *source, std::move(affine));
    if (!stage) return kOutputNotQuantized;

    const Table after = match_table(cursor);
    Claim claim = start_claim(context, cursor, "affine");
    claim.inputs = {operand(source->bytes, layout)};
    claim.outputs = {operand(cursor.value, layout)};
    claim.bind = bind_matrix(
        input, layout,
        [after, stage = std::move(*stage)](const Kernels& kernels, const Matrix& matrix,
                                           const KernelArgs& args) {
          for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
            const Rows<uint8_t> out = matrix.out(args.outputs[0], row);
            const Extent extent{rows, matrix.columns};
            kernels.affine(extent, matrix.in(args.inputs[0], row), out, stage.from(0, {}));
            if (after) kernels.map(extent, {out.data, out.stride}, out, &*after);
          });
        });
    return claim;
  }
  return kNotByChannel;
}

}  // namespace octet::int8
