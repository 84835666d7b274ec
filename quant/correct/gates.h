#pragma once

// Gains for squeeze-and-excite gates. Equalization gives a channel one gain on both sides of its
// gate. Where some gates stay nearly shut, no such gain suits both sides: the loud channels before
// the gate are the quiet ones after it. Scaling each gate to its own peak first removes that.

#include <map>
#include <string>
#include <vector>

#include "quant/common/record.h"
#include "quant/place/placement.h"

namespace octet::quant {

class GateMeter {
 public:
  /// Finds the gates that a layer makes, and whose products only layers read.
  GateMeter(const Graph& graph, const StatisticsTable& statistics, const Target& target);

  bool empty() const { return gates_.empty(); }
  bool wants(const std::string& value) const { return gates_.contains(value); }
  void observe(const std::string& value, const Tensor& tensor);

  /// For `apply_gains`: those of the gates whose channels differ much, and of their products.
  ChannelGains gains() const;

 private:
  struct Gate {
    std::string product;
    std::vector<float> peaks;  ///< Of each channel.
  };

  std::map<std::string, Gate> gates_;
};

/// The gains that do what `first` and then `second` do.
ChannelGains combine(ChannelGains first, const ChannelGains& second);

}  // namespace octet::quant
