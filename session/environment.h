#pragma once

#include <octet/session.h>

#include "runtime/memory_budget.h"
#include "runtime/thread_pool.h"
#include "session/weight_cache.h"

namespace octet {

/// What all the graphs and plans of one session share.
struct Environment {
  SessionOptions options;  ///< With `isa` and `thread_pool` filled in.
  std::shared_ptr<MemoryBudget> budget;
  WeightCache weights;
  bool quantized = false;  ///< Whether the model is, as it was written.
};

}  // namespace octet
