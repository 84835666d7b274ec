#pragma once

// Constants that scale and shift the channels of a tensor.

#include <functional>
#include <optional>
#include <vector>

#include "ops/patterns/cursor.h"

namespace octet {

/// Where the channels of a tensor are, and how many.
struct Channels {
  size_t rank = 0;
  size_t axis = 0;
  int64_t count = 0;
};

/// An element for each channel, if the tensor is float32 and broadcasting it makes it vary along no
/// other axis. Null is allowed.
std::optional<std::vector<float>> per_channel_constant(const Tensor* tensor,
                                                       const Channels& channels);

/// `x * scales[channel] + shifts[channel]`.
struct ChannelAffine {
  Channels channels;
  std::vector<double> scales;
  std::vector<double> shifts;

  explicit ChannelAffine(const Channels& where)
      : channels(where), scales(where.count, 1), shifts(where.count, 0) {}
};

/// Composes `affine` with a node that scales or shifts the channels of `value` by finite constants.
/// For any other node it gives false and changes nothing.
bool compose_affine(PatternContext& context, const Node& node, ValueId value,
                    ChannelAffine& affine);
/// The same for a graph that is being edited.
using ConstantOf = std::function<const Tensor*(ValueId)>;
bool compose_affine(const ConstantOf& constant, const Node& node, ValueId value,
                    ChannelAffine& affine);

/// Takes every such node that follows.
void take_affine(Cursor& cursor, ChannelAffine& affine);

}  // namespace octet
