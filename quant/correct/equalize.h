#pragma once

// Channel equalization: scaling weak channels up so that they use more of a shared quantizer.
// Before a transformer's matrix products, this is SmoothQuant (Xiao et al. 2023).
//
// Gains and ranges are chosen together, for the least predicted noise in the outputs of the layers
// that read them: from rounding the input, from clipping it, and from rounding the weights.

#include <map>
#include <string>
#include <vector>

#include "quant/calibrate/moments.h"
#include "quant/correct/channel_classes.h"
#include "quant/correct/channel_errors.h"

namespace octet::quant {

class Equalizer {
 public:
  /// The graph, the statistics and the target must outlive it.
  Equalizer(const Graph& graph, const StatisticsTable& statistics, const Target& target,
            const Placement& placement);

  /// Whether `observe` needs to see this value of the graph.
  bool wants(const std::string& value) const { return watched_.contains(value); }
  void observe(const std::string& value, const Tensor& tensor);

  /// Ends the observing. The moments, of the graph without gains, are needed during the call only.
  /// Unless `with_gains`, every gain is 1.
  ChannelGains solve(const std::map<NodeId, InputMoments>& moments, bool with_gains);

  /// After `solve`, the range for each value with those gains. `clipping_weight` is as in
  /// `RangeMethod`.
  std::map<std::string, Range> ranges(double clipping_weight) const;

  /// One channel of a value, and how much its errors matter.
  struct Term {
    size_t id;  ///< Its class.
    ChannelError error;
    double weight = 0;
  };

  /// Where values meet a limit: a quantizer, or a Clip.
  struct Site {
    std::vector<ValueId> values;
    LimitGrid grid;
    double steps = 0;  ///< Across the range; 0 for a Clip, which does not round.
    bool symmetric = false;
    std::array<bool, 2> has_side = {};  ///< Above zero, and below.
    std::vector<Term> terms = {};
  };

 private:
  struct Watched {
    ValueId value;
    size_t site;
    ChannelHistograms histograms;
  };

  void add_site(Site site, const std::vector<ValueId>& measured);
  void add_terms(const Watched& watched, const std::vector<double>& layer_weights);
  float ceiling(ValueId value) const;

  const Graph& graph_;
  const StatisticsTable& statistics_;
  const Target& target_;
  const Uses uses_;
  const ChannelClasses classes_;
  std::vector<Site> sites_;
  std::multimap<std::string, Watched> watched_;
  std::vector<int> gains_;  ///< In steps, for each class.
};

}  // namespace octet::quant
