#pragma once

// What a graph's structure tells of each of its outputs.

#include <vector>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// What lies between an output and the last layer before it.
struct Origin {
  bool layer = false;    ///< Whether there is such a layer nearby.
  int64_t channels = 0;  ///< That layer's, if its weights are constant.

  bool squashed = false;    ///< The last arithmetic is a sigmoid.
  bool activated = false;   ///< Some function that is not linear.
  bool saturated = false;   ///< A sigmoid, softmax or exponential, as in decoding boxes.
  bool mixed = false;       ///< Arithmetic on two computed values.
  bool pooled = false;      ///< A mean, sum or maximum over positions.
  bool normalized = false;  ///< A division by a norm or a deviation.
  bool joined = false;      ///< A Concat.
  bool picked = false;      ///< It holds indices that the model chose.

  /// These three look all the way back to the inputs.
  bool suppressed = false;  ///< Follows NonMaxSuppression, so its length depends on the data.
  bool ranked = false;      ///< Follows that or TopK, so its order does.
  bool performed = false;   ///< Follows random draws and rounding, as a voice's durations do.

  bool linear() const { return layer && !activated && !mixed && !normalized; }
};

/// One for each output of a simplified graph.
std::vector<Origin> trace_outputs(const Graph& graph);

/// For each value, the rows of the smallest constant table that a Gather indexes with it, or 0.
std::vector<int64_t> indexed_rows(const Graph& graph);

}  // namespace octet::quant
