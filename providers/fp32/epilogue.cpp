#include "providers/fp32/epilogue.h"

#include "runtime/tensor_values.h"

namespace octet::fp32 {

Epilogue::Epilogue(ClaimContext& context, Claim& claim, Layout layout, std::vector<float> bias,
                   bool may_add_to_bias)
    : bias_(std::move(bias)), layout_(layout) {
  Cursor cursor{context, context.graph()[claim.nodes.front()].output(), std::move(claim.nodes)};
  const size_t rank = context.rank(cursor.value);
  ChannelAffine affine({rank, layout == Layout::ChannelsLast ? 1 : rank - 1, std::ssize(bias_)});
  using Affine = EpilogueRules::Affine;
  stages_ =
      take_epilogue(cursor, affine, {may_add_to_bias ? Affine::OneShift : Affine::None, true});
  for (size_t c = 0; c < bias_.size(); ++c) bias_[c] += static_cast<float>(affine.shifts[c]);
  residual_input_ = claim.inputs.size();
  if (stages_.residual != ValueId::None) claim.inputs.push_back(operand(stages_.residual, layout));
  claim.nodes = std::move(cursor.nodes);
  claim.outputs = {operand(cursor.value, layout)};
}

Epilogue Epilogue::widened(int64_t channels) const {
  Epilogue wide = *this;
  wide.bias_.resize(channels, bias_[0]);
  if (!stages_.negative_slopes.empty())
    wide.stages_.negative_slopes.resize(channels, stages_.negative_slopes[0]);
  return wide;
}

Finish Epilogue::finish(const KernelArgs& args) const {
  Finish finish;
  if (stages_.residual != ValueId::None) {
    finish.residual = pixels_of(args.inputs[residual_input_]);
    if (layout_ == Layout::Plain) finish.residual.stride = static_cast<int64_t>(bias_.size());
  }
  if (!stages_.negative_slopes.empty()) finish.negative_slopes = stages_.negative_slopes.data();
  if (stages_.activation && only_clamps(*stages_.activation)) {
    finish.bounds = stages_.activation->bounds;
  } else if (stages_.activation) {
    finish.activation = &*stages_.activation;
  }
  return finish;
}

void apply_finish(const Routines& routines, const Finish& finish, Extent extent, Rows<float> out) {
  const Broadcast sums{out.data, out.stride};
  if (finish.residual.data) {
    const Broadcast residual{finish.residual.data, finish.residual.stride};
    routines.combine(Arithmetic::Add, sums, residual, extent, out);
  }
  if (finish.bounds.low != -kInfinity || finish.bounds.high != kInfinity) {
    routines.activate({.bounds = finish.bounds}, readable(out), extent, out);
  }
  if (finish.negative_slopes) {
    routines.combine(Arithmetic::PRelu, sums, {finish.negative_slopes}, extent, out);
  }
  if (finish.activation) routines.activate(*finish.activation, readable(out), extent, out);
}

std::optional<std::vector<float>> constant_bias(ClaimContext& context, const Node& node) {
  if (node.input(2) == ValueId::None) return std::vector<float>(context.extent(node.output(), 1));
  const Tensor* bias = context.constant(node.input(2));
  return bias ? std::optional(to_floats(*bias)) : std::nullopt;
}

}  // namespace octet::fp32
