#include "providers/fp32/conv_source.h"

#include "ops/common/checks.h"
#include "ops/patterns/channel_affine.h"
#include "ops/patterns/match_activation.h"
#include "providers/movement/layout_conversion.h"

namespace octet::fp32 {

std::optional<BatchNorm> BatchNorm::of(ClaimContext& context, const Node& node) {
  const ValueId x = node.input(0);
  if (context.rank(x) < 2) return std::nullopt;
  ChannelAffine affine({context.rank(x), 1, context.extent(x, 1)});
  if (!compose_affine(context, node, node.input(0), affine)) return std::nullopt;
  return BatchNorm{{affine.scales.begin(), affine.scales.end()},
                   {affine.shifts.begin(), affine.shifts.end()}};
}

ConvSource::ConvSource(ClaimContext& context, Claim& claim, ValueId input)
    : routines_(routines_for(context)), channels_(context.extent(input, 1)) {
  if (take_gate(context, claim, input) || take_batch_norm(context, claim, input)) return;
  plain_ =
      context.layout(input) == Layout::Plain &&
      !context.ask([input](const ShapeTable& shapes) { return layouts_coincide(shapes[input]); });
  claim.inputs = {operand(input, plain_ ? Layout::Plain : Layout::ChannelsLast)};
}

bool ConvSource::take_gate(ClaimContext& context, Claim& claim, ValueId input) {
  const Node* mul = context.look_through(input, "Mul");
  if (!mul) return false;
  const ValueId data = mul->input(context.same_shape(mul->input(0), input) ? 0 : 1);
  const ValueId gate = other_input(*mul, data);
  const auto is_by_channel = [input, gate](const ShapeTable& shapes) {
    Shape wanted{shapes[input][0], shapes[input][1]};
    wanted.resize(shapes[input].size(), 1);
    return shapes[gate] == wanted;
  };
  if (!context.same_shape(data, input) || !context.ask(is_by_channel)) return false;
  claim.nodes.push_back(context.uses().producer(input));
  claim.inputs = {operand(data), operand(gate)};
  return gated_ = true;
}

bool ConvSource::take_batch_norm(ClaimContext& context, Claim& claim, ValueId input) {
  const Node* clamp = context.sole_source(input, "Relu");
  if (!clamp) clamp = context.sole_source(input, "Clip");
  const std::optional<Bounds> bounds = clamp ? clamp_bounds(context.graph(), *clamp) : Bounds{};
  const ValueId normalized = clamp ? clamp->input(0) : input;
  const Node* norm = bounds ? context.look_through(normalized, "BatchNormalization") : nullptr;
  if (!norm || !(affine_ = BatchNorm::of(context, *norm))) return false;
  bounds_ = *bounds;
  if (clamp) claim.nodes.push_back(context.uses().producer(input));
  claim.nodes.push_back(context.uses().producer(normalized));

  std::vector<ValueId> parts = {norm->input(0)};
  const Node* concat = context.look_through(parts[0], "Concat");
  if (concat && checked_axis(concat->attributes.integer("axis"), context.rank(input)) == 1) {
    claim.nodes.push_back(context.uses().producer(parts[0]));
    parts = concat->inputs;
  }
  for (const ValueId part : parts) {
    claim.inputs.push_back(operand(part));
    part_channels_.push_back(context.extent(part, 1));
  }
  return true;
}

void ConvSource::read(const KernelArgs& args, int64_t size, int64_t image, int64_t first,
                      int64_t count, float* target) const {
  const Rows<float> out{target, channels_};
  const auto pixels = [&](size_t input) {
    return from(pixels_of(args.inputs[input]), image * size + first);
  };
  if (plain_) {
    const Rows<const float> planes{args.inputs[0].as<float>(), size};
    routines_.transpose(from(planes, image * channels_, first), {channels_, count}, out);
  } else if (gated_) {
    routines_.combine(Arithmetic::Multiply, {pixels(0).data, pixels(0).stride},
                      {from(pixels_of(args.inputs[1]), image).data}, {count, channels_}, out);
  } else if (affine_) {
    int64_t channel = 0;
    for (size_t i = 0; i < part_channels_.size(); channel += part_channels_[i++]) {
      routines_.scale_columns(pixels(i), &affine_->scale[channel], &affine_->shift[channel],
                              bounds_, {count, part_channels_[i]}, from(out, 0, channel));
    }
  } else {
    routines_.copy(pixels(0), {count, channels_}, out);
  }
}

}  // namespace octet::fp32
