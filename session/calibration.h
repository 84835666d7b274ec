#pragma once

// What the stages of `quantize` share.

#include <octet/quantize.h>
#include <octet/session.h>

#include <string>
#include <vector>

#include "quant/parameters.h"

namespace octet {

/// A model on its way to int8. A stage may change any part, and keeps the rest in step with it.
struct Quantization {
  Graph graph;  ///< Float, and prepared.
  quant::PlacementOptions placement_options;
  quant::Placement placement;
  quant::Statistics statistics;
  quant::Parameters parameters;
  std::vector<std::string> warnings;
};

/// The feeds in the order of the graph's inputs. Throws if they do not fit them.
std::vector<Tensor> ordered_inputs(const Graph& graph, const Feeds& feeds);

/// Runs the graph on every sample, adding to the entries that `statistics` has.
/// Throws if no sample is usable.
void collect_statistics(const Graph& graph, const Samples& samples, const SessionOptions& session,
                        const Progress& progress, quant::Statistics& statistics,
                        bool with_histograms = true);

}  // namespace octet
