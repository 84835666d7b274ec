#pragma once

// The driver of RNN, GRU and LSTM. One large product takes every step's input through W; each step
// then adds its state's product with R to those sums, in place, and applies the cell. A provider
// supplies the products and the cell.

#include "ops/params/recurrent.h"
#include "providers/common/kernel_support.h"

namespace octet {

/// One step of some neighbouring sequences.
struct RecurrentStep {
  const KernelArgs& args;
  int thread;
  int64_t direction;
  int64_t count;
  Rows<float> sums;
  Rows<float> hidden;
  Rows<float> cell;  ///< A GRU's room for its last gate.
};

class RecurrentKernel : public Kernel {
 public:
  /// Throws if a sequence's length is out of range.
  void run(const KernelArgs& args) const final;

 protected:
  explicit RecurrentKernel(const RecurrentGeometry& geometry);

  /// Fills `sums_of` for every direction.
  virtual void project_inputs(const KernelArgs& args) const = 0;
  /// Completes the sums, without changing the hidden state.
  virtual void add_state(const RecurrentStep& step) const = 0;
  virtual void apply_cell(const RecurrentStep& step, int64_t item) const = 0;

  /// A row for each step and sequence, in the input's order.
  Rows<float> sums_of(const KernelArgs& args, int64_t direction) const;

  RecurrentGeometry g_;
  int64_t blocks_ = 1;       ///< Of the batch, each a task in each direction.
  int64_t step_pieces_ = 1;  ///< If not 1, the tasks take turns, and `add_state` may use the pool.

 private:
  void run_sequences(const KernelArgs& args, int thread, int64_t direction, Range items) const;
};

RecurrentGeometry recurrent_geometry(const Node& node, const ShapeTable& shapes);

/// The same for one step of one sequence, which is all that matching needs. R must be constant.
RecurrentGeometry cell_geometry(const ClaimContext& context, const Node& node);

/// One direction's biases. W's and R's are added together, but for a GRU's `last_apart`: then R's
/// for the last gate is `last`.
struct RecurrentBias {
  RecurrentBias(const RecurrentGeometry& g, const Tensor* both, int64_t direction, bool last_apart);

  std::vector<float> joint;
  std::vector<float> last;
};

/// The gates whose sums one product with R completes: all, or all but a GRU's last, since the reset
/// gate comes between.
inline int64_t joint_width(const RecurrentGeometry& g) {
  return (g.cell == RecurrentCell::Gru ? 2 : g.gates) * g.hidden;
}

/// Whether an LSTM has peepholes that are not all zero.
bool has_peepholes(ClaimContext& context, const Node& node);

/// Gives the claim the operands that the driver expects.
void set_recurrent_operands(const Node& node, Claim& claim);

}  // namespace octet
