// RNN, GRU and LSTM. One large product takes every step's input through W; each step then adds its
// state's product with R to those sums, in place, and applies the cell.

#include "ops/params/recurrent.h"

#include <fmt/core.h>

#include <cmath>

#include "providers/fp32/product.h"
#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet::fp32 {
namespace {

/// Some gates' rows of W or R in one direction, packed as columns.
struct GateMatrix {
  GateMatrix(ClaimContext& context, ValueId value, int64_t direction, Range rows)
      : panels(routines_for(context), context.shape(value)[2], rows.size()) {
    const Tensor& all = *context.constant(value);
    const std::string recipe = fmt::format("fp32 gates {} {} {}", direction, rows.begin, rows.end);
    weights = context.packed<PackedFloats>(all, recipe, [&] {
      PackedFloats packed(panels.size());
      const int64_t first = (direction * all.shape()[1] + rows.begin) * panels.depth();
      pack_matrix(routines_for(context), {&all.values<float>()[first], 1, panels.depth()}, panels,
                  packed.data());
      return packed;
    });
  }

  /// out = start + in x weights, for the panels in `range`.
  void multiply(const Routines& routines, ConstRows in, int64_t count, ConstRows start, Rows out,
                Range range) const {
    const float* rows[kMaxProductRows];
    for (int64_t i = 0; i < count; ++i) rows[i] = from(in, i).data;
    const Product product{.rows = rows,
                          .row_count = count,
                          .runs = whole_row(panels.depth()),
                          .weights = weights->data(),
                          .start = start,
                          .out = out};
    fp32::multiply(routines, product, panels, range);
  }

  Panels panels;
  std::shared_ptr<const PackedFloats> weights;
};

struct Direction {
  GateMatrix input;
  /// A GRU's last gate is apart, since the reset gate comes between.
  std::vector<GateMatrix> state = {};
  /// W's and R's together, but for the part of R's that a GRU's reset gate multiplies.
  std::vector<float> bias = {};
  std::vector<float> gated_bias = {};
  std::array<Activation, 3> activations = {};
};

/// The kernel's inputs keep the node's positions.
template <typename T>
const T* optional_input(const KernelArgs& args, size_t i) {
  return i < args.inputs.size() ? args.inputs[i].as<T>() : nullptr;
}

class Recurrent final : public Kernel {
 public:
  Recurrent(ClaimContext& context, Claim& claim, const RecurrentGeometry& g,
            std::vector<Direction> directions)
      : routines_(routines_for(context)),
        g_(g),
        width_(g.gates * g.hidden),
        directions_(std::move(directions)),
        input_split_(split_product(g.steps * g.batch, g.features, directions_[0].input.panels,
                                   context.threads())) {
    // Threads take separate sequences where they can, since those need no barrier at each step.
    // They share a step instead if there are too few, or if R would overflow a core's cache.
    const int64_t weights = width_ * g.hidden;
    const int64_t wanted = divide_up(context.threads(), g.directions);
    const int64_t sharers =
        std::min({(g.batch + 4) * weights / kLeastTaskWork,
                  directions_[0].state.back().panels.count(), int64_t{context.threads()}});
    if (wanted > 1 && (g.batch < wanted || weights > kCachedWeights)) {
      step_pieces_ = std::max<int64_t>(sharers, 1);
    }
    blocks_ = std::max(step_pieces_ > 1 ? 1 : std::min(wanted, g.batch),
                       divide_up(g.batch, kMaxProductRows));
    const int64_t floats = g.steps * g.gates + kStates;
    claim.shared_scratch = Shape{floats, g.directions, g.batch, g.hidden, sizeof(float)}.elements();
  }

  void run(const KernelArgs& args) const override {
    const auto* lengths = optional_input<int32_t>(args, kRecurrentLengths);
    for (int64_t item = 0; lengths && item < g_.batch; ++item) {
      if (lengths[item] >= 0 && lengths[item] <= g_.steps) continue;
      fail(ErrorCode::InvalidArgument,
           "a recurrent layer's sequence length is {}, but there are {} steps", lengths[item],
           g_.steps);
    }
    project_inputs(args);
    const auto run_task = [&](int64_t task, int /*thread*/) {
      run_sequences(args, task / blocks_, piece(g_.batch, blocks_, task % blocks_));
    };
    if (step_pieces_ == 1) return args.pool.parallel_for(g_.directions * blocks_, run_task);
    for (int64_t task = 0; task < g_.directions * blocks_; ++task) run_task(task, 0);
  }

 private:
  static constexpr int64_t kCachedWeights = 128 << 10;
  static constexpr int64_t kStates = 2;

  /// One step of some neighbouring sequences.
  struct Step {
    const Direction& direction;
    ThreadPool& pool;
    int64_t count;
    Rows sums;
    Rows hidden;
    Rows cell;  ///< A GRU's room for its last gate.
  };

  /// A row for each step and sequence, in the input's order.
  Rows sums_of(const KernelArgs& args, int64_t direction) const {
    return from(Rows{scratch_as<float>(args.shared_scratch), width_},
                direction * g_.steps * g_.batch);
  }

  void project_inputs(const KernelArgs& args) const {
    const int64_t rows = g_.steps * g_.batch;
    const int64_t blocks = divide_up(rows, input_split_.rows);
    const int64_t each = blocks * input_split_.panel_pieces;
    args.pool.parallel_for(g_.directions * each, [&](int64_t task, int /*thread*/) {
      const Direction& direction = directions_[task / each];
      const Range block = piece(rows, blocks, task % blocks);
      direction.input.multiply(
          routines_, from(ConstRows{args.inputs[0].as<float>(), g_.features}, block.begin),
          block.size(), {direction.bias.data()}, from(sums_of(args, task / each), block.begin),
          piece(direction.input.panels.count(), input_split_.panel_pieces, task % each / blocks));
    });
  }

  void run_sequences(const KernelArgs& args, int64_t direction, Range items) const {
    const int64_t size = g_.hidden;
    const Rows states{sums_of(args, g_.directions).data, kStates * size};
    const Rows hidden = from(states, direction * g_.batch + items.begin);
    const auto* lengths = optional_input<int32_t>(args, kRecurrentLengths);
    const auto length = [&](int64_t i) { return lengths ? lengths[items.begin + i] : g_.steps; };
    const auto for_each_state = [&](const auto& visit) {
      for (int64_t i = 0; i < items.size(); ++i) {
        for (int64_t s = 0; s < kStates; ++s) {
          visit(i, s, from(hidden, i, s * size).data, g_.state_offset(direction, items.begin + i));
        }
      }
    };
    for_each_state([&](int64_t i, int64_t s, float* state, int64_t offset) {
      const auto* initial = optional_input<float>(args, kRecurrentInitialHidden + s);
      initial&& length(i) > 0 ? std::copy_n(initial + offset, size, state)
                              : std::fill_n(state, size, 0.f);
    });

    for (int64_t done = 0; done < g_.steps; ++done) {
      const int64_t time = g_.runs_backwards(direction) ? g_.steps - 1 - done : done;
      Rows sums = from(sums_of(args, direction), g_.input_offset(time, items.begin) / g_.features);
      if (g_.batch_first) sums.stride *= g_.steps;
      const Step step{directions_[direction], args.pool, items.size(), sums, hidden,
                      from(hidden, 0, size)};
      add_state(step);
      float* all = args.outputs[0].as<float>();
      for (int64_t i = 0; i < items.size(); ++i) {
        if (time < length(i)) apply_cell(step, i);
        if (!all) continue;
        float* out = all + g_.output_offset(time, direction, items.begin + i);
        time < length(i) ? std::copy_n(from(hidden, i).data, size, out)
                         : std::fill_n(out, size, 0.f);
      }
    }

    for_each_state([&](int64_t /*i*/, int64_t s, const float* state, int64_t offset) {
      if (1 + s < std::ssize(args.outputs) && args.outputs[1 + s].data) {
        std::copy_n(state, size, args.outputs[1 + s].as<float>() + offset);
      }
    });
  }

  void multiply_state(const Step& step, size_t matrix, Rows in, ConstRows start, Rows out) const {
    const GateMatrix& weights = step.direction.state[matrix];
    const auto multiply_piece = [&](int64_t index, int /*thread*/) {
      weights.multiply(routines_, readable(in), step.count, start, out,
                       piece(weights.panels.count(), step_pieces_, index));
    };
    step_pieces_ == 1 ? multiply_piece(0, 0) : step.pool.parallel_for(step_pieces_, multiply_piece);
  }

  void activate(const Step& step, size_t function, Extent extent, Rows sums) const {
    if (!std::isinf(g_.clip)) {
      routines_.activate({.bounds = {-g_.clip, g_.clip}}, readable(sums), extent, sums);
    }
    routines_.activate(step.direction.activations[function], readable(sums), extent, sums);
  }

  void combine(Arithmetic arithmetic, Rows a, Rows b, int64_t count, Rows out) const {
    routines_.combine(arithmetic, {a.data, a.stride}, {b.data, b.stride}, {count, g_.hidden}, out);
  }

  /// Completes the sums, without changing the state. A GRU's gates are also activated.
  void add_state(const Step& step) const {
    multiply_state(step, 0, step.hidden, readable(step.sums), step.sums);
    if (g_.cell != RecurrentCell::Gru) return;
    const Rows reset = from(step.sums, 0, g_.hidden);
    const Rows candidate = from(step.sums, 0, 2 * g_.hidden);
    activate(step, 0, {step.count, 2 * g_.hidden}, step.sums);
    if (g_.linear_before_reset) {
      multiply_state(step, 1, step.hidden, {step.direction.gated_bias.data()}, step.cell);
      combine(Arithmetic::Multiply, reset, step.cell, step.count, step.cell);
      combine(Arithmetic::Add, candidate, step.cell, step.count, candidate);
    } else {
      combine(Arithmetic::Multiply, reset, step.hidden, step.count, step.cell);
      multiply_state(step, 1, step.cell, readable(candidate), candidate);
    }
    activate(step, 1, {step.count, g_.hidden}, candidate);
  }

  void apply_cell(const Step& step, int64_t item) const {
    const auto gate = [&](int64_t index) { return from(step.sums, item, index * g_.hidden); };
    const Rows hidden = from(step.hidden, item);
    const Rows cell = from(step.cell, item);
    if (g_.cell == RecurrentCell::Plain) {
      activate(step, 0, {1, g_.hidden}, gate(0));
      std::copy_n(gate(0).data, g_.hidden, hidden.data);
    } else if (g_.cell == RecurrentCell::Gru) {
      combine(Arithmetic::Subtract, hidden, gate(2), 1, hidden);
      combine(Arithmetic::Multiply, hidden, gate(0), 1, hidden);
      combine(Arithmetic::Add, hidden, gate(2), 1, hidden);
    } else if (g_.usual_activations) {
      routines_.lstm_cell(gate(0).data, g_.hidden, cell.data, hidden.data);
    } else {
      activate(step, 0, {1, 3 * g_.hidden}, gate(0));
      activate(step, 1, {1, g_.hidden}, gate(3));
      combine(Arithmetic::Multiply, gate(0), gate(3), 1, gate(0));
      combine(Arithmetic::Multiply, gate(2), cell, 1, cell);
      combine(Arithmetic::Add, gate(0), cell, 1, cell);
      routines_.activate(step.direction.activations[2], readable(cell), {1, g_.hidden}, hidden);
      combine(Arithmetic::Multiply, gate(1), hidden, 1, hidden);
    }
  }

  const Routines& routines_;
  RecurrentGeometry g_;
  int64_t width_;
  std::vector<Direction> directions_;
  Split input_split_;
  int64_t blocks_ = 1;       ///< Of the batch.
  int64_t step_pieces_ = 1;  ///< How many threads share one step's product.
};

Direction pack_direction(ClaimContext& context, const Node& node, const RecurrentGeometry& g,
                         int64_t index) {
  const int64_t width = g.gates * g.hidden;
  const int64_t joint = g.cell == RecurrentCell::Gru ? 2 * g.hidden : width;
  Direction direction{GateMatrix(context, node.input(kRecurrentWeights), index, {0, width})};
  for (const Range rows : {Range{0, joint}, Range{joint, width}}) {
    if (rows.size() == 0) continue;
    direction.state.emplace_back(context, node.input(kRecurrentStateWeights), index, rows);
  }
  direction.bias.resize(width);
  direction.gated_bias.resize(width - joint);
  if (const Tensor* tensor = context.constant(node.input(kRecurrentBias))) {
    const float* bias = &tensor->values<float>()[2 * index * width];
    for (int64_t i = 0; i < width; ++i) {
      direction.bias[i] = bias[i];
      const bool gated = g.linear_before_reset && i >= joint;
      (gated ? direction.gated_bias[i - joint] : direction.bias[i]) += bias[width + i];
    }
  }
  return direction;
}

}  // namespace

Offer offer_recurrent(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const RecurrentGeometry g = recurrent_geometry(node, context.shape(node.input(kRecurrentX)),
                                                 context.shape(node.input(kRecurrentStateWeights)));
  for (const size_t i : {kRecurrentWeights, kRecurrentStateWeights, kRecurrentBias}) {
    if (node.input(i) != ValueId::None && !context.constant(node.input(i))) {
      return Declined{"its weights or bias are not constant"};
    }
  }
  if (const ValueId peepholes = node.input(kRecurrentPeepholes); peepholes != ValueId::None) {
    const Tensor* tensor = context.constant(peepholes);
    const std::vector<float> weights = tensor ? to_floats(*tensor) : std::vector{1.f};
    if (weights != std::vector<float>(weights.size())) return Declined{"it has peepholes"};
  }
  if (g.input_forget) return Declined{"its input and forget gates are coupled"};

  std::vector<Direction> directions;
  for (int64_t d = 0; d < g.directions; ++d) {
    directions.push_back(pack_direction(context, node, g, d));
    for (const Activation& activation : g.activations[d]) {
      if (activation.curve == Curve::Threshold) return Declined{"an activation has no fp32 kernel"};
    }
    directions.back().activations = g.activations[d];
  }

  Claim claim = start_claim(context, id, node.is("LSTM") ? "lstm" : node.is("GRU") ? "gru" : "rnn");
  for (const size_t i :
       {kRecurrentX, kRecurrentLengths, kRecurrentInitialHidden, kRecurrentInitialCell}) {
    claim.inputs.resize(i + 1);
    claim.inputs[i] = {node.input(i)};
  }
  for (const ValueId output : node.outputs) claim.outputs.push_back({output});
  claim.multiply_adds = g.multiply_adds();
  claim.kernel = std::make_unique<Recurrent>(context, claim, g, std::move(directions));
  return claim;
}

}  // namespace octet::fp32
