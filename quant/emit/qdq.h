#pragma once

// Writing a placement into a graph as QuantizeLinear and DequantizeLinear.

#include <map>

#include "quant/calibrate/ranges.h"
#include "quant/correct/weights.h"
#include "quant/place/placement.h"

namespace octet::quant {

/// The numbers to use at the places that a profile picks.
struct Tuning {
  RangeMethod ranges;
  /// For layers of the outermost graph. Any other is rounded to nearest.
  std::map<NodeId, RoundedWeights> weights = {};
  /// By value name, ranges to use in place of the method's.
  std::map<std::string, Range> chosen = {};
};

/// The range that a quantizer covers.
Range quantizer_range(const Graph& graph, const Quantizer& quantizer,
                      const StatisticsTable& statistics, const Tuning& tuning,
                      const Profile& profile);

WeightFormat weight_format(const Graph& graph, const Node& node, const Target& target);

/// The quantized graph, bodies included. Every value keeps its id.
Graph write_qdq(Graph graph, const StatisticsTable& statistics, const Target& target,
                const Tuning& tuning);

struct DynamicGraph {
  Graph graph;
  size_t quantized_layers = 0;
  std::map<std::string, std::string> float_layers = {};  ///< As in `Placement`.
};

/// Quantizes weights now, and leaves the ranges of activations to be found in each run.
DynamicGraph write_dynamic(Graph graph, const Target& target);

/// Adds `shift` to the bias that `node` takes as input `input`, be it float or quantized.
void shift_bias(Graph& graph, NodeId node, size_t input, std::span<const float> shift);

/// Replaces each operator between DequantizeLinear and QuantizeLinear with its integer form, where
/// ONNX or ONNX Runtime defines one.
void lower_to_qoperator(Graph& graph);

}  // namespace octet::quant
