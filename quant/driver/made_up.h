#pragma once

#include "quant/driver/engine_factory.h"

namespace octet::quant {

/// A few inputs that the graph runs on, for when the user has given none: noise, token ids within
/// their table, full masks and empty caches. Empty if it runs on none of the sizes tried.
Samples made_up_samples(const Graph& graph, const EngineFactory& engines);

}  // namespace octet::quant
