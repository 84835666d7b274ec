#pragma once

// The three ways to compute a convolution. All write `ChannelsLast`.

#include "providers/common/plane_window.h"
#include "providers/fp32/product.h"

namespace octet::fp32 {

struct Conv {
  NodeId id = NodeId::None;
  ValueId input = ValueId::None;
  Tensor weights;           ///< Unused if they are variable.
  std::vector<float> bias;  ///< Zeros if it is variable.
  int64_t batch = 0;
  int64_t groups = 1;
  int64_t input_channels = 0;   ///< In each group.
  int64_t output_channels = 0;  ///< In each group.
  PlaneWindow window;
  // Only a direct convolution may have these.
  WindowAxis depth = {};  ///< The first of three spatial axes.
  ValueId variable_weights = ValueId::None;
  ValueId variable_bias = ValueId::None;

  int64_t taps() const { return depth.kernel * window.taps(); }
};

Claim claim_direct_conv(ClaimContext& context, const Conv& conv);
/// For one input and one output channel in each group.
Claim claim_depthwise_conv(ClaimContext& context, const Conv& conv);

/// Whether Winograd's method applies and is the faster. It rounds differently, so neither the batch
/// size nor the instruction set plays a part.
bool winograd_pays(const Conv& conv);
Claim claim_winograd_conv(ClaimContext& context, const Conv& conv);

/// How many groups can share a vector of outputs; at least 1.
int64_t groups_in_vector(const Conv& conv, int64_t lanes);

/// A convolution's filters as matrices with a row for each tap and input channel. Groups narrower
/// than a vector are merged into wider ones, with zeros between them.
class FilterMatrices {
 public:
  FilterMatrices(const Routines& routines, const Conv& conv);

  int64_t groups() const { return groups_ / merged_; }
  int64_t input_channels() const { return input_channels_ * merged_; }
  int64_t output_channels() const { return output_channels_ * merged_; }

  /// The floats of scratch memory that `pack` needs.
  int64_t scratch_size() const { return taps_ * input_channels_ * routines_.panel_width; }

  /// Writes the rows of one panel, ordered by tap and then by input channel.
  void pack(const float* weights, const Panel& panel, float* scratch, float* target) const;

 private:
  const Routines& routines_;
  int64_t taps_;
  int64_t groups_;
  int64_t input_channels_;
  int64_t output_channels_;
  int64_t merged_;
};

/// Every panel of constant filters.
std::shared_ptr<const PackedFloats> pack_filters(ClaimContext& context, const Conv& conv,
                                                 const FilterMatrices& filters);

}  // namespace octet::fp32
