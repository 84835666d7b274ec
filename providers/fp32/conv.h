#pragma once

// The ways to compute a convolution. All write `ChannelsLast`.

#include "providers/common/plane_window.h"
#include "providers/fp32/conv_source.h"
#include "providers/fp32/product.h"
#include "providers/panels.h"

namespace octet::fp32 {

/// A convolution with its sizes.
struct Conv {
  Conv(const Node& node, const ShapeTable& shapes, const Tensor& its_weights);

  /// Undefined if they are variable. Of rank 1, they are the panels of `store_filters`.
  const Tensor& weights;

  int64_t batch = 0;
  int64_t groups = 1;
  int64_t input_channels = 0;   ///< In each group.
  int64_t output_channels = 0;  ///< In each group.
  PlaneWindow window;
  WindowAxis depth =
      {};  ///< The first of three spatial axes, which only a direct convolution may have.
  int64_t multiply_adds = 0;

  int64_t taps() const { return depth.kernel * window.taps(); }
};

/// Which of the claim's inputs are the weights and the bias, where they are variable.
struct VariableInputs {
  std::optional<size_t> weights;
  std::optional<size_t> bias;
};

std::unique_ptr<Kernel> bind_direct_conv(Target& target, const Conv& conv, const ConvSource& source,
                                         VariableInputs variable, const Epilogue& epilogue);
/// For one input and one output channel in each group.
std::unique_ptr<Kernel> bind_depthwise_conv(Target& target, const Conv& conv,
                                            const Epilogue& epilogue);

/// Whether a convolution of one group is 1x1, and makes a map for the depthwise one after it that
/// would not stay in the cache.
bool joining_pays(const Conv& pointwise, const Conv& depthwise);
/// `between` has no residual.
std::unique_ptr<Kernel> bind_pointwise_depthwise(Target& target, const Conv& pointwise,
                                                 const Epilogue& between, const Conv& depthwise,
                                                 const Epilogue& after);

/// For one group, where `zones_pay`.
std::unique_ptr<Kernel> bind_zoned_conv(Target& target, const Conv& conv, const Epilogue& epilogue);

/// Whether Winograd's method applies and is the faster. It rounds differently, so neither the batch
/// size nor the instruction set plays a part.
bool winograd_pays(const Conv& conv);
std::unique_ptr<Kernel> bind_winograd_conv(Target& target, const Conv& conv,
                                           const Epilogue& epilogue);

/// The same for a convolution along one axis, whose input may pass a LeakyRelu on its way in.
bool signal_winograd_pays(const Conv& conv);
std::unique_ptr<Kernel> bind_signal_conv(Target& target, const Conv& conv, float negative_slope,
                                         const Epilogue& epilogue);

/// How many groups can share a vector of outputs; at least 1.
int64_t groups_in_vector(const Conv& conv, int64_t lanes);

/// A convolution's filters as matrices with a row for each tap and input channel. Groups narrower
/// than a vector are merged into wider ones, with zeros between them.
class FilterMatrices {
 public:
  FilterMatrices(const Routines& routines, const Conv& conv);
  /// For one group, with the shape of its weights.
  FilterMatrices(const Routines& routines, const Shape& weights);

  int64_t groups() const { return groups_ / merged_; }
  int64_t input_channels() const { return input_channels_ * merged_; }
  int64_t output_channels() const { return output_channels_ * merged_; }

  Panels panels() const {
    return {routines_, taps_ * input_channels(), output_channels(), groups()};
  }
  /// The floats of scratch memory that `pack` needs.
  int64_t scratch_size() const { return taps_ * input_channels_ * routines_.panel_width; }

  /// Writes the rows of one panel, ordered by tap and then by input channel.
  void pack(const float* weights, const Panel& panel, float* scratch, float* target) const;
  PackedFloats pack(const Tensor& weights) const;

 private:
  const Routines& routines_;
  int64_t taps_;
  int64_t groups_;
  int64_t input_channels_;
  int64_t output_channels_;
  int64_t merged_;
};

/// Every panel of constant filters.
std::shared_ptr<const PackedFloats> pack_filters(Target& context, const Conv& conv,
                                                 const FilterMatrices& filters);

/// The same, for the weights of a convolution along one axis to be replaced by. Nothing if they are
/// grouped, or so few that the panels would be mostly padding.
std::optional<StoredPanels> store_filters(const Target& target, const Node& node,
                                          const Tensor& weights);

}  // namespace octet::fp32
