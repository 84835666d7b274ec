// The products and cells of RNN, GRU and LSTM.

#include "providers/common/recurrent.h"

#include <fmt/core.h>

#include <cmath>

#include "providers/fp32/product.h"

namespace octet::fp32 {
namespace {

/// Some gates' rows of W or R in one direction, packed as columns.
struct GateMatrix {
  GateMatrix(ClaimContext& context, ValueId value, int64_t direction, Range rows)
      : panels(routines_for(context), context.extent(value, 2), rows.size()) {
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
  void multiply(const Routines& routines, Rows<const float> in, int64_t count,
                Rows<const float> start, Rows<float> out, Range range) const {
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
  Direction(ClaimContext& context, const Node& node, const RecurrentGeometry& g, int64_t index)
      : input(context, node.input(kRecurrentWeights), index, {0, g.gates * g.hidden}),
        bias(g, context.constant(node.input(kRecurrentBias)), index, g.linear_before_reset) {
    for (const Range rows : {Range{0, joint_width(g)}, Range{joint_width(g), g.gates * g.hidden}}) {
      if (rows.size() > 0)
        state.emplace_back(context, node.input(kRecurrentStateWeights), index, rows);
    }
  }

  GateMatrix input;
  std::vector<GateMatrix> state;  ///< The joint gates, and then a GRU's last.
  RecurrentBias bias;
};

class Recurrent final : public RecurrentKernel {
 public:
  Recurrent(const Target& context, const RecurrentGeometry& g,
            const std::vector<Direction>& directions)
      : RecurrentKernel(g),
        routines_(routines_for(context)),
        directions_(directions),
        input_split_(split_product(g.steps * g.batch, g.features, directions_[0].input.panels,
                                   context.threads())) {
    // Threads take separate sequences where they can, since those need no barrier at each step.
    // They share a step instead if there are too few, or if R would overflow a core's cache.
    const int64_t weights = g.gates * g.hidden * g.hidden;
    const int64_t wanted = divide_up(context.threads(), g.directions);
    const int64_t sharers =
        std::min({(g.batch + 4) * weights / kLeastTaskWork,
                  directions_[0].state.back().panels.count(), int64_t{context.threads()}});
    if (wanted > 1 && (g.batch < wanted || weights > kCachedWeights)) {
      step_pieces_ = std::max<int64_t>(sharers, 1);
    }
    blocks_ = std::max(step_pieces_ > 1 ? 1 : std::min(wanted, g.batch),
                       divide_up(g.batch, kMaxProductRows));
  }

 private:
  static constexpr int64_t kCachedWeights = 128 << 10;

  void project_inputs(const KernelArgs& args) const override {
    const int64_t rows = g_.steps * g_.batch;
    const int64_t blocks = divide_up(rows, input_split_.rows);
    const int64_t each = blocks * input_split_.panel_pieces;
    args.pool.parallel_for(g_.directions * each, [&](int64_t task, int /*thread*/) {
      const Direction& direction = directions_[task / each];
      const Range block = piece(rows, blocks, task % blocks);
      direction.input.multiply(
          routines_, from(Rows<const float>{args.inputs[0].as<float>(), g_.features}, block.begin),
          block.size(), {direction.bias.joint.data()},
          from(sums_of(args, task / each), block.begin),
          piece(direction.input.panels.count(), input_split_.panel_pieces, task % each / blocks));
    });
  }

  void multiply_state(const RecurrentStep& step, size_t matrix, Rows<float> in,
                      Rows<const float> start, Rows<float> out) const {
    const GateMatrix& weights = directions_[step.direction].state[matrix];
    const auto multiply_piece = [&](int64_t index, int /*thread*/) {
      weights.multiply(routines_, readable(in), step.count, start, out,
                       piece(weights.panels.count(), step_pieces_, index));
    };
    step_pieces_ == 1 ? multiply_piece(0, 0)
                      : step.args.pool.parallel_for(step_pieces_, multiply_piece);
  }

  void activate(const RecurrentStep& step, size_t function, Extent extent, Rows<float> sums) const {
    if (!std::isinf(g_.clip)) {
      routines_.activate({.bounds = {-g_.clip, g_.clip}}, readable(sums), extent, sums);
    }
    routines_.activate(g_.activations[step.direction][function], readable(sums), extent, sums);
  }

  void combine(Arithmetic arithmetic, Rows<float> a, Rows<float> b, int64_t count,
               Rows<float> out) const {
    routines_.combine(arithmetic, {a.data, a.stride}, {b.data, b.stride}, {count, g_.hidden}, out);
  }

  /// A GRU's gates are also activated.
  void add_state(const RecurrentStep& step) const override {
    multiply_state(step, 0, step.hidden, readable(step.sums), step.sums);
    if (g_.cell != RecurrentCell::Gru) return;
    const Rows<float> reset = from(step.sums, 0, g_.hidden);
    const Rows<float> candidate = from(step.sums, 0, 2 * g_.hidden);
    activate(step, 0, {step.count, 2 * g_.hidden}, step.sums);
    if (g_.linear_before_reset) {
      multiply_state(step, 1, step.hidden, {directions_[step.direction].bias.last.data()},
                     step.cell);
      combine(Arithmetic::Multiply, reset, step.cell, step.count, step.cell);
      combine(Arithmetic::Add, candidate, step.cell, step.count, candidate);
    } else {
      combine(Arithmetic::Multiply, reset, step.hidden, step.count, step.cell);
      multiply_state(step, 1, step.cell, readable(candidate), candidate);
    }
    activate(step, 1, {step.count, g_.hidden}, candidate);
  }

  void apply_cell(const RecurrentStep& step, int64_t item) const override {
    const auto gate = [&](int64_t index) { return from(step.sums, item, index * g_.hidden); };
    const Rows<float> hidden = from(step.hidden, item);
    const Rows<float> cell = from(step.cell, item);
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
      routines_.activate(g_.activations[step.direction][2], readable(cell), {1, g_.hidden}, hidden);
      combine(Arithmetic::Multiply, gate(1), hidden, 1, hidden);
    }
  }

  const Routines& routines_;

  const std::vector<Direction>& directions_;
  Split input_split_;
};

}  // namespace

Offer offer_recurrent(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  for (const size_t i : {kRecurrentWeights, kRecurrentStateWeights, kRecurrentBias}) {
    if (node.input(i) != ValueId::None && !context.constant(node.input(i))) {
      return Declined{"its weights or bias are not constant"};
    }
  }
  if (has_peepholes(context, node)) return Declined{"it has peepholes"};
  const RecurrentGeometry g = cell_geometry(context, node);
  if (g.input_forget) return Declined{"its input and forget gates are coupled"};

  std::vector<Direction> directions;
  for (int64_t d = 0; d < g.directions; ++d) {
    directions.emplace_back(context, node, g, d);
    for (const Activation& activation : g.activations[d]) {
      if (activation.curve == Curve::Threshold) return Declined{"an activation has no fp32 kernel"};
    }
  }

  Claim claim = start_claim({id}, node.is("LSTM") ? "lstm" : node.is("GRU") ? "gru" : "rnn");
  set_recurrent_operands(node, claim);
  claim.bind = [&node, directions = std::move(directions)](const ShapeTable& shapes,
                                                           Target& target) {
    return std::make_unique<Recurrent>(target, recurrent_geometry(node, shapes), directions);
  };
  return claim;
}

}  // namespace octet::fp32
