#pragma once

// The numbers that go with a placement. Range methods and corrections refine them; `emit_qdq`
// writes them.

#include <span>
#include <vector>

#include "quant/placement.h"
#include "quant/statistics.h"

namespace octet::quant {

struct ActivationParameters {
  float scale = 1;
  int32_t zero_point = 0;
};

struct LayerParameters {
  /// The integers, of the float weight's shape. Weights are symmetric: their zero point is 0 for
  /// a signed type and mid-range for an unsigned one.
  Tensor weights;
  /// One for each index of `Layer::axis`, or one in all.
  std::vector<float> scales;
  /// Real numbers: none, or `Layer::bias_channels` of them. They replace the graph's bias, or
  /// are added where it has none, and are rounded to int32 only when they are written.
  std::vector<float> bias;
};

/// Each list runs parallel to the placement's.
struct Parameters {
  std::vector<ActivationParameters> activations;
  std::vector<LayerParameters> layers;
  std::vector<Parameters> bodies;
};

/// The grid that covers the range and zero. Its scale is finite and positive for any range.
ActivationParameters activation_parameters(const Range& range, const Scheme& scheme);

/// The layer's float weight.
const Tensor& float_weights(const Graph& graph, const Layer& layer);

/// Scales from the extremes, widened until the bias fits int32; weights rounded to nearest; the
/// graph's bias. `activations` are those of the whole placement.
LayerParameters layer_parameters(const Graph& graph, const Layer& layer,
                                 std::span<const ActivationParameters> activations);

/// Rounds to nearest on the given scales, saturating.
Tensor round_weights(const Tensor& weights, const Layer& layer, std::span<const float> scales);

/// The float32 values that the integers stand for.
Tensor dequantized_weights(const Layer& layer, const LayerParameters& parameters);

/// Every range from its extremes, and every layer from `layer_parameters`.
Parameters minmax_parameters(const Graph& graph, const Placement& placement,
                             const Statistics& statistics);

}  // namespace octet::quant
