#pragma once

// Decides where every operand of every step lies, whatever the sizes.

#include <vector>

#include "runtime/arena.h"
#include "session/step.h"

namespace octet {

/// One value in one layout.
struct Slot {
  enum class Storage {
    Arena,
    Input,       ///< The caller's tensor number `index`.
    Output,      ///< The result number `index`.
    Constant,    ///< The memory plan's constant number `index`.
    ShapeValue,  ///< The plan's shape value number `index`.
    Dynamic,     ///< The run's own tensor number `index`, assigned by a step.
    Absent,      ///< An omitted operand.
  };

  Storage storage = Storage::Arena;
  ValueId value = ValueId::None;
  DataType type = DataType::Undefined;
  size_t index = 0;
  size_t whole = 0;   ///< The outermost slot that it lies inside, or itself.
  size_t offset = 0;  ///< In bytes, from the start of that.
  size_t pixels = 0;  ///< The slot whose channels make its pixel stride.
};

struct MemoryPlan {
  std::vector<Slot> slots;
  /// The plain slot of each graph output.
  std::vector<size_t> outputs;
  /// For each graph output, the graph input whose very memory it may be; `kNoInput` for most.
  std::vector<size_t> updated_inputs;
  std::vector<Tensor> constants;
  /// Which they are, and in which layout the steps want them.
  std::vector<Operand> shape_values;
  ArenaLayout arena;  ///< Its blocks are slots.
  size_t dynamic_tensors = 0;

  static constexpr size_t kNoInput = SIZE_MAX;
};

/// Fills in each step's slots. Inserts layout conversions, and takes the kernel from each Concat
/// or Split whose parts could all be placed inside the whole.
MemoryPlan plan_memory(const Graph& graph, const ShapeTable& shapes, ShapeGuards& guards,
                       std::vector<Step>& steps);

}  // namespace octet
