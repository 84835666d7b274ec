#pragma once

// Channel equalization: scaling weak channels up so that they use more of a shared quantizer.
// Between LayerNormalization and MatMul, this is SmoothQuant (Xiao et al. 2023).

#include <map>
#include <string>
#include <vector>

#include "quant/channels.h"
#include "quant/moments.h"

namespace octet::quant {

class Equalizer {
 public:
  /// The graph and the target must outlive it.
  Equalizer(const Graph& graph, const StatisticsTable& statistics, const Target& target,
            const Placement& placement);

  /// Whether `observe` needs to see this value of the graph.
  bool wants(const std::string& value) const { return watched_.contains(value); }
  void observe(const std::string& value, const Tensor& tensor);

  /// No gain widens a quantizer's range, or lets the observed values reach a Clip's limit. The
  /// fewer the `samples`, the more room each channel keeps for values that they did not show.
  ChannelGains choose_gains(const std::map<NodeId, InputMoments>& moments, size_t samples) const;

 private:
  struct Watched {
    ValueId value;
    Range limit;  ///< What its channels must stay within.
    std::vector<Range> channels;
  };

  void watch(ValueId value, Range limit);
  std::vector<float> spare_octaves(size_t samples) const;
  std::vector<size_t> find_regions() const;

  const Graph& graph_;
  const Target& target_;
  const ChannelClasses classes_;
  std::map<std::string, Watched> watched_;
  std::map<ValueId, float> steps_;  ///< The scale of each quantized value.
};

}  // namespace octet::quant
