#pragma once

#include "session/matching.h"

namespace octet {

/// Past this depth, what follows a dynamic node is evaluated node by node.
constexpr int kMaxTails = 32;

/// Offers the nodes of the matching's graph to the providers. Gives it its steps, in the order that
/// they run, and its tail. Derived constants that some step reads are stored in its graph.
void partition(Matching& matching, const ShapeTable& shapes, const Nesting& nesting,
               SharedTails& tails);

}  // namespace octet
