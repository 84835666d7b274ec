#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// An encoder that computes only the tokens that its mask keeps.
struct PackedEncoder {
  /// Inferring its shapes fails for inputs that the proof does not cover, such as empty ones. The
  /// graph that it was made from must run those.
  Graph graph;
  ValueId mask;
};

/// Finds the mask among the inputs of a graph that has had the other passes. Throws an error that
/// says why, if the kept tokens cannot be proved to be independent of the padded ones.
PackedEncoder skip_padding(const Graph& graph);

}  // namespace octet
