#pragma once

#include <octet/limits.h>

#include "runtime/formats/onnx_file.h"
#include "runtime/memory_budget.h"

namespace octet {

/// Reads a model outside any session. `read` takes `ReadLimits` and returns the `Model`.
template <typename Read>
Model read_within(const Limits& limits, const Read& read) {
  const auto budget = std::make_shared<MemoryBudget>(limits.max_memory);
  const BudgetScope scope(budget);
  return read(ReadLimits{limits.max_nesting});
}

inline Model load_within(const Limits& limits, const std::filesystem::path& path) {
  return read_within(limits, [&](const ReadLimits& bounds) { return load_model(path, bounds); });
}

inline Model load_source_within(const Limits& limits, const std::filesystem::path& path,
                                const std::filesystem::path& output) {
  return read_within(
      limits, [&](const ReadLimits& bounds) { return load_source_model(path, output, bounds); });
}

}  // namespace octet
