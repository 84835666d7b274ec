#pragma once

#include <octet/session.h>

#include <atomic>

#include "runtime/memory_budget.h"
#include "runtime/thread_pool.h"
#include "session/result_pool.h"
#include "session/weight_cache.h"
#include "session/workspaces.h"

namespace octet {

/// What all the graphs and plans of one session share.
struct Environment final : Target {
  Isa isa() const override { return *options.isa; }
  int threads() const override { return options.thread_pool->threads(); }
  bool model_is_quantized() const override { return quantized; }
  std::shared_ptr<const void> find_or_pack(const Tensor& source, const std::string& recipe,
                                           const WeightCache::Make& pack) override {
    return weights.find_or_make({source}, recipe, pack);
  }

  SessionOptions options;  ///< With `isa` and `thread_pool` filled in.
  std::shared_ptr<MemoryBudget> budget;
  WeightCache weights;
  Workspaces workspaces;
  std::shared_ptr<ResultPool> results;
  bool quantized = false;  ///< Whether the model is, as it was written.
  std::atomic<int64_t> matchings = 0;
  std::atomic<int64_t> binding_nanoseconds = 0;  ///< Matching included.
};

}  // namespace octet
