#pragma once

// Recognises layer and RMS normalization, whether a model has them as one node or spells them out.

#include <optional>

#include "providers/fp32/offers.h"

namespace octet::fp32 {

/// Normalizes `x` over its axes from `axis` on.
struct LayerNorm {
  std::vector<NodeId> nodes;
  ValueId x = ValueId::None;
  size_t axis = 0;
  Normalization how = {};
  /// Each is one row of float32, or `None`.
  ValueId gain = ValueId::None;
  ValueId bias = ValueId::None;
  ValueId output = ValueId::None;
};

/// The normalization that starts at `first`, if all its nodes are available.
std::optional<LayerNorm> match_layer_norm(ClaimContext& context, NodeId first);

/// Whether the value is needed by anything but these nodes.
bool is_read_elsewhere(const PatternContext& context, ValueId value, std::span<const NodeId> nodes);

}  // namespace octet::fp32
