#pragma once

// The three ways to compute a convolution. All write `ChannelsLast`.

#include "providers/fp32/plane_window.h"

namespace octet::fp32 {

struct Conv {
  NodeId id = NodeId::None;
  ValueId input = ValueId::None;
  Tensor weights;
  std::vector<float> bias;
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t input_channels = 0;   ///< In each group.
  int64_t output_channels = 0;  ///< In each group.
  PlaneWindow window;
};

Claim claim_direct_conv(ClaimContext& context, const Conv& conv);
/// For one input and one output channel in each group.
Claim claim_depthwise_conv(ClaimContext& context, const Conv& conv);

/// Whether Winograd's method applies and is the faster. The batch size plays no part.
bool winograd_pays(const Routines& routines, const Conv& conv);
Claim claim_winograd_conv(ClaimContext& context, const Conv& conv);

/// A convolution's filters as matrices with a row for each tap and input channel. Groups narrower
/// than a vector are merged into wider ones, with zeros between them.
class FilterMatrices {
 public:
  FilterMatrices(const Routines& routines, const Conv& conv);

  int64_t groups() const { return conv_.groups / merged_; }
  int64_t input_channels() const { return conv_.input_channels * merged_; }
  int64_t output_channels() const { return conv_.output_channels * merged_; }

  /// Writes the rows of one panel, ordered by tap and then by input channel.
  void pack(const Panel& panel, float* target);

 private:
  const Routines& routines_;
  const Conv& conv_;
  int64_t merged_ = 1;
  std::vector<float> by_channel_;
};

}  // namespace octet::fp32
