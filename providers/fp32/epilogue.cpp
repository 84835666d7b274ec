#include "providers/fp32/epilogue.h"

#include "ops/patterns/match_activation.h"
#include "runtime/tensor_values.h"

namespace octet::fp32 {

Epilogue::Epilogue(ClaimContext& context, Claim& claim, Layout layout, std::vector<float> bias,
                   bool may_add_to_bias)
    : bias_(std::move(bias)), layout_(layout) {
  ValueId value = context.graph()[claim.nodes.front()].output();
  const Shape shape = context.shape(value);
  const size_t axis = layout == Layout::ChannelsLast ? 1 : shape.size() - 1;
  // Fuses the next node if it has this type, keeps the shape, and `take` accepts its other input.
  const auto fuse = [&](std::string_view type, const auto& take) {
    std::vector<NodeId> next;
    const Node* node = follow(context, value, type, next);
    if (!node || context.shape(node->output()) != shape ||
        !take(*node, other_input(*node, value))) {
      return false;
    }
    claim.nodes.push_back(next.front());
    value = node->output();
    return true;
  };

  fuse("Add", [&](const Node& /*node*/, ValueId other) {
    const auto terms = may_add_to_bias ? constant_along(context, other, shape, axis) : std::nullopt;
    for (size_t i = 0; terms && i < bias_.size(); ++i) bias_[i] += (*terms)[i];
    return terms.has_value();
  });
  const auto take_residual = [&](const Node& node, ValueId other) {
    if (node.inputs.size() != 2 || context.shape(other) != shape) return false;
    residual_input_ = claim.inputs.size();
    claim.inputs.push_back(operand(other, layout));
    return true;
  };
  if (!fuse("Add", take_residual)) fuse("Sum", take_residual);

  if (const auto match = match_fusable_activation(context, value)) {
    activation_ = match->activation;
    claim.nodes.insert(claim.nodes.end(), match->nodes.begin(), match->nodes.end());
    value = match->output;
  } else {
    fuse("PRelu", [&](const Node& node, ValueId /*other*/) {
      if (auto slopes = constant_along(context, node.input(1), shape, axis)) {
        negative_slopes_ = std::move(*slopes);
      }
      return !negative_slopes_.empty();
    });
  }
  claim.outputs = {operand(value, layout)};
}

Finish Epilogue::finish(const KernelArgs& args) const {
  Finish finish;
  if (residual_input_) {
    finish.residual = pixels_of(args.inputs[*residual_input_]);
    if (layout_ == Layout::Plain) finish.residual.stride = static_cast<int64_t>(bias_.size());
  }
  if (!negative_slopes_.empty()) finish.negative_slopes = negative_slopes_.data();
  if (activation_ && only_clamps(*activation_)) {
    finish.bounds = activation_->bounds;
  } else if (activation_) {
    finish.activation = &*activation_;
  }
  return finish;
}

void apply_finish(const Routines& routines, const Finish& finish, Extent extent, Rows out) {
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

std::optional<std::vector<float>> constant_along(ClaimContext& context, ValueId value,
                                                 const Shape& shape, size_t axis) {
  const Shape& own = context.shape(value);
  const size_t from_back = shape.size() - axis;
  const int64_t count = own.elements();
  const bool along_axis = own.size() >= from_back && own[own.size() - from_back] == count;
  if (own.size() > shape.size() || (count != 1 && (!along_axis || count != shape[axis]))) {
    return std::nullopt;
  }
  const Tensor* tensor = context.constant(value);
  if (!tensor) return std::nullopt;
  std::vector<float> elements = to_floats(*tensor);
  elements.resize(shape[axis], elements.front());
  return elements;
}

std::optional<std::vector<float>> constant_bias(ClaimContext& context, const Node& node) {
  if (node.input(2) == ValueId::None) return std::vector<float>(context.shape(node.output())[1]);
  const Tensor* bias = context.constant(node.input(2));
  return bias ? std::optional(to_floats(*bias)) : std::nullopt;
}

}  // namespace octet::fp32
