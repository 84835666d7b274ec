#pragma once

#include <vector>

#include "session/environment.h"
#include "session/step.h"

namespace octet {

/// Where a graph stands among those of its session.
struct Nesting {
  /// How many `Tail` steps enclose it.
  int tails = 0;
  /// False for a tail, whose inputs the enclosing plan has already shown to the observer.
  bool observe_inputs = true;
};

/// Past this depth, what follows a dynamic node is evaluated node by node.
constexpr int kMaxTails = 32;

/// Turns a specialized graph into steps, in the order that they run. Derived constants that some
/// step reads are computed, and stored in `graph`.
std::vector<Step> partition(Graph& graph, Environment& environment, Nesting nesting);

}  // namespace octet
