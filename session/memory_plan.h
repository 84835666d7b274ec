#pragma once

// Decides where every operand of every step lies.

#include <vector>

#include "session/step.h"

namespace octet {

/// One value in one layout.
struct Slot {
  enum class Storage {
    Arena,
    Input,     ///< The caller's tensor number `index`.
    Output,    ///< The result number `index`.
    Constant,  ///< `constant`.
    Dynamic,   ///< The run's own tensor number `index`, assigned by a step.
    Absent,    ///< An omitted operand.
  };

  Storage storage = Storage::Arena;
  size_t index = 0;
  size_t offset = 0;  ///< In bytes, from the start of the storage.
  int64_t pixel_stride = 0;
  DataType type = DataType::Undefined;
  Shape shape;
  Tensor constant;
};

struct MemoryPlan {
  std::vector<Slot> slots;
  /// The plain slot of each graph output.
  std::vector<size_t> outputs;
  size_t arena_bytes = 0;
  size_t dynamic_tensors = 0;
};

/// Fills in each step's slots. Inserts layout conversions, and takes the kernel from each Concat
/// or Split whose parts could all be placed inside the whole.
MemoryPlan plan_memory(const Graph& graph, std::vector<Step>& steps);

}  // namespace octet
