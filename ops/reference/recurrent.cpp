#include "ops/params/recurrent.h"

#include <algorithm>
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

void infer_recurrent(const InferContext& c) {
  const TensorInfo& x = typed_input(c, kRecurrentX, kFloats);
  const RecurrentGeometry g =
      recurrent_geometry(c.node, x.shape, typed_input(c, kRecurrentStateWeights, kFloats).shape);
  const int64_t rows = g.gates * g.hidden;
  const Shape state = g.batch_first ? Shape{g.batch, g.directions, g.hidden}
                                    : Shape{g.directions, g.batch, g.hidden};
  const auto optional = [&](size_t i, Types types, const Shape& shape) {
    if (c.has_input(i)) shaped_input(c, i, types, shape);
  };
  shaped_input(c, kRecurrentWeights, only(x.type), {g.directions, rows, g.features});
  typed_input(c, kRecurrentStateWeights, only(x.type));
  optional(kRecurrentBias, only(x.type), {g.directions, 2 * rows});
  optional(kRecurrentLengths, only(DataType::Int32), {g.batch});
  optional(kRecurrentInitialHidden, only(x.type), state);
  optional(kRecurrentInitialCell, only(x.type), state);
  optional(kRecurrentPeepholes, only(x.type), {g.directions, 3 * g.hidden});
  c.set_output(0, x.type,
               g.batch_first ? Shape{g.batch, g.steps, g.directions, g.hidden}
                             : Shape{g.steps, g.directions, g.batch, g.hidden});
  c.set_output(1, x.type, state);
  if (g.cell == RecurrentCell::Lstm) c.set_output(2, x.type, state);
}

// For the curves that `recurrent_geometry` gives.
float gate_curve(const Activation& f, float u) {
  switch (f.curve) {
    case Curve::Sigmoid: return 1 / (1 + std::exp(-u));
    case Curve::Tanh: return std::tanh(u);
    case Curve::Leaky: return u >= 0 ? u : f.alpha * u;
    case Curve::Threshold: return u > f.alpha ? u : 0;
    case Curve::Elu: return u >= 0 ? u : f.alpha * std::expm1(u);
    case Curve::Softsign: return u / (1 + std::abs(u));
    case Curve::Softplus: return std::max(u, 0.f) + std::log1p(std::exp(-std::abs(u)));
    default: return std::clamp(u, f.bounds.low, f.bounds.high);
  }
}

float apply_gate(const Activation& f, float x) {
  return f.scale * gate_curve(f, f.slope * x + f.shift);
}

// Runs one item of the batch in one direction.
class Sequence {
 public:
  Sequence(const OpCall& call, const RecurrentGeometry& g, int64_t direction, int64_t item)
      : call_(call),
        g_(g),
        direction_(direction),
        item_(item),
        hidden_(g.hidden),
        cell_(g.hidden),
        next_(g.hidden) {}

  void run() {
    const int64_t length = call_.has_input(kRecurrentLengths)
                               ? Integers(call_.inputs[kRecurrentLengths])[item_]
                               : g_.steps;
    if (length < 0 || length > g_.steps) {
      fail(ErrorCode::InvalidArgument, "a sequence length is {}, but there are {} steps", length,
           g_.steps);
    }
    // An empty sequence ends in a state of zeros, as in ONNX Runtime.
    const int64_t state = g_.state_offset(direction_, item_);
    for (int64_t j = 0; length > 0 && j < g_.hidden; ++j) {
      hidden_[j] = element(kRecurrentInitialHidden, state + j);
      cell_[j] = element(kRecurrentInitialCell, state + j);
    }
    for (int64_t i = 0; i < length; ++i) {
      step_ = g_.runs_backwards(direction_) ? length - 1 - i : i;
      switch (g_.cell) {
        case RecurrentCell::Plain: step_plain(); break;
        case RecurrentCell::Gru: step_gru(); break;
        case RecurrentCell::Lstm: step_lstm(); break;
      }
      hidden_.swap(next_);
      write(0, g_.output_offset(step_, direction_, item_), hidden_);
    }
    write(1, state, hidden_);
    write(2, state, cell_);
  }

 private:
  using Row = std::vector<double>;

  double element(size_t input, int64_t i) const {
    return call_.has_input(input) ? Reals(call_.inputs[input])[i] : 0;
  }

  void write(size_t output, int64_t offset, const Row& row) const {
    if (call_.has_output(output)) write_run(call_.outputs[output], offset, g_.hidden, row.data());
  }

  // The two terms of unit `j` of a gate, each with its bias.
  double from_input(int64_t gate, int64_t j) const {
    const Reals x(call_.inputs[kRecurrentX]);
    const Reals weights(call_.inputs[kRecurrentWeights]);
    const int64_t row = ((direction_ * g_.gates + gate) * g_.hidden + j) * g_.features;
    const int64_t first = g_.input_offset(step_, item_);
    double sum = element(kRecurrentBias, (2 * direction_ * g_.gates + gate) * g_.hidden + j);
    for (int64_t k = 0; k < g_.features; ++k) sum += x[first + k] * weights[row + k];
    return sum;
  }

  double from_state(int64_t gate, int64_t j, const Row& state) const {
    const Reals weights(call_.inputs[kRecurrentStateWeights]);
    const int64_t row = ((direction_ * g_.gates + gate) * g_.hidden + j) * g_.hidden;
    double sum = element(kRecurrentBias, ((2 * direction_ + 1) * g_.gates + gate) * g_.hidden + j);
    for (int64_t k = 0; k < g_.hidden; ++k) sum += state[k] * weights[row + k];
    return sum;
  }

  double both(int64_t gate, int64_t j) const {
    return from_input(gate, j) + from_state(gate, j, hidden_);
  }

  double activate(size_t function, double x) const {
    return apply_gate(g_.activations[direction_][function],
                      std::clamp(static_cast<float>(x), -g_.clip, g_.clip));
  }

  void step_plain() {
    for (int64_t j = 0; j < g_.hidden; ++j) next_[j] = activate(0, both(0, j));
  }

  void step_gru() {
    Row& reset = cell_;
    for (int64_t j = 0; j < g_.hidden; ++j) {
      reset[j] = activate(0, both(1, j)) * (g_.linear_before_reset ? 1 : hidden_[j]);
    }
    for (int64_t j = 0; j < g_.hidden; ++j) {
      const double update = activate(0, both(0, j));
      const double recalled =
          g_.linear_before_reset ? reset[j] * from_state(2, j, hidden_) : from_state(2, j, reset);
      next_[j] = (1 - update) * activate(1, from_input(2, j) + recalled) + update * hidden_[j];
    }
  }

  void step_lstm() {
    for (int64_t j = 0; j < g_.hidden; ++j) {
      const auto gate = [&](int64_t index) {
        const int64_t peephole = (direction_ * 3 + index) * g_.hidden + j;
        return activate(0, both(index, j) + element(kRecurrentPeepholes, peephole) * cell_[j]);
      };
      const double input = gate(0);
      const double forget = g_.input_forget ? 1 - input : gate(2);
      cell_[j] = forget * cell_[j] + input * activate(1, both(3, j));
      next_[j] = gate(1) * apply_gate(g_.activations[direction_][2], static_cast<float>(cell_[j]));
    }
  }

  const OpCall& call_;
  const RecurrentGeometry& g_;
  int64_t direction_;
  int64_t item_;
  int64_t step_ = 0;
  Row hidden_;
  Row cell_;
  Row next_;
};

void run_recurrent(const OpCall& call) {
  const RecurrentGeometry g = recurrent_geometry(call.node, call.inputs[kRecurrentX].shape(),
                                                 call.inputs[kRecurrentStateWeights].shape());
  if (call.has_output(0)) fill_elements(call.outputs[0], 0);
  for (int64_t direction = 0; direction < g.directions; ++direction) {
    for (int64_t item = 0; item < g.batch; ++item) Sequence(call, g, direction, item).run();
  }
}

constexpr OpDef kOps[] = {
    {"GRU", 7, infer_recurrent, run_recurrent, 6, Trait::Heavy | Trait::KeepsType},
    {"LSTM", 7, infer_recurrent, run_recurrent, 8, Trait::Heavy | Trait::KeepsType},
    {"RNN", 7, infer_recurrent, run_recurrent, 6, Trait::Heavy | Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> recurrent_ops() { return kOps; }

}  // namespace octet
