#pragma once

#include "runtime/graph/graph.h"

namespace octet {

/// Throws if a standard node is newer than `kLatestOpset` and has an attribute that octet does not
/// know, since that may change its result. In a known opset such an attribute means nothing.
void require_known_attributes(const Node& node);

}  // namespace octet
