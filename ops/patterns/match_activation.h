#pragma once

// Recognises activation functions, whether a model has them as one node or spells them out.

#include <optional>
#include <vector>

#include "ops/patterns/activation.h"
#include "providers/provider.h"

namespace octet {

struct ActivationMatch {
  Activation activation;
  std::vector<NodeId> nodes;  ///< In graph order.
  ValueId output = ValueId::None;
};

/// The longest activation of `x` that starts at `first`, one of its consumers.
std::optional<ActivationMatch> match_activation(ClaimContext& context, ValueId x, NodeId first);

/// An activation that is the only use of `x`, so that the producer of `x` can apply it.
std::optional<ActivationMatch> match_fusable_activation(ClaimContext& context, ValueId x);

/// The bounds of a Relu, or of a Clip whose bounds are constant.
std::optional<Bounds> clamp_bounds(ClaimContext& context, const Node& node);

/// Whether the activation comes to its `bounds` alone.
bool only_clamps(const Activation& activation);

/// The value of a float constant of one element.
std::optional<float> scalar_constant(ClaimContext& context, ValueId value);

}  // namespace octet
