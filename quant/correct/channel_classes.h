#pragma once

// Which channels of a graph's values can be multiplied by a gain without changing its outputs,
// because constants upstream can supply the gain and constants downstream can undo it.

#include <map>
#include <set>
#include <vector>

#include "quant/common/record.h"
#include "quant/place/placement.h"

namespace octet::quant {

/// Channels that must be scaled alike form a class, such as one channel of a residual stream.
struct ChannelClasses {
  struct Channels {
    int axis;                     ///< 1, or -1 for the last.
    std::vector<size_t> classes;  ///< One for each channel.
  };

  /// The class of every channel that must stay as it is.
  static constexpr size_t kFixed = 0;

  std::map<ValueId, Channels> values;
  /// Outputs of Clip from 0, with the upper limit. A gain is sound while it keeps them below that.
  std::map<ValueId, float> ceilings;
  /// Values whose gain needs a new Mul, as their producer has no constants to take it.
  std::set<ValueId> multiplied;
  size_t count = 1;  ///< Above every class.
};

ChannelClasses find_channel_classes(const Graph& graph, const StatisticsTable& statistics,
                                    const Target& target);

/// The gains of one value; empty if it has none.
std::vector<float> gains_of(const Graph& graph, ValueId value, const ChannelGains& gains);

/// Changes constants, and adds a Mul where there are none, so that the values have these gains.
/// Throws if they do not fit the graph.
void apply_gains(Graph& graph, const ChannelGains& gains);

/// Takes out each Mul that `apply_gains` added and that only float layers read, since it costs time
/// and helps no quantizer. Returns the gains that the graph has then.
ChannelGains drop_idle_gains(Graph& quantized, ChannelGains gains);

}  // namespace octet::quant
