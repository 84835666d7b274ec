// LSTM and GRU whose file asks for int8. Each row that meets the weights, be it one step's input or
// a state, is quantized to its own range, so that a sequence's result does not depend on the rest
// of the batch. What is carried from step to step stays in float.

#include "providers/common/recurrent.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/params/dynamic_range.h"
#include "ops/passes/quantized_states.h"
#include "providers/int8/offers.h"
#include "providers/int8/panels.h"
#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

/// Rows that are quantized and multiplied together.
constexpr int64_t kBlockRows = 48;
/// Deeper sums could overflow int32.
constexpr int64_t kDeepest = 1 << 15;

/// W or R, as [directions, gates x hidden, depth].
struct GateWeights {
  NodeId dequantizer;
  Tensor codes;
  std::vector<float> scales;  ///< For each row of each direction.
};

std::variant<GateWeights, Declined> gate_weights(ClaimContext& context, ValueId value) {
  const Node* node = context.source(value, "DequantizeLinear");
  const Tensor* codes = node ? context.constant(node->input(0)) : nullptr;
  const Tensor* scales = codes ? context.constant(node->input(1)) : nullptr;
  if (!scales || codes->type() != DataType::Int8) {
    return Declined{"its weights are not int8 constants"};
  }
  const auto is_zero = [](const Tensor* tensor) {
    return tensor && to_floats(*tensor) == std::vector<float>(tensor->size());
  };
  if (node->input(2) != ValueId::None && !is_zero(context.constant(node->input(2)))) {
    return Declined{"its weights are not symmetric"};
  }
  const Shape& shape = codes->shape();
  const bool by_row = node->attributes.integer("block_size", 0) == 0
                          ? (node->attributes.integer("axis", 1) + 3) % 3 == 1
                          : scales->shape() == Shape{shape[0], shape[1], 1};
  if (scales->size() > 1 && !by_row) return Declined{"its weights' scales are not by row"};
  GateWeights weights{context.uses().producer(value), *codes,
                      std::vector<float>(shape[0] * shape[1])};
  const std::vector<float> given = to_floats(*scales);
  for (size_t i = 0; i < weights.scales.size(); ++i) weights.scales[i] = given[i % given.size()];
  return weights;
}

/// Up to `kBlockRows` rows of floats as the product's kernel reads them, in a thread's scratch.
struct QuantizedRows {
  static constexpr int64_t kSumBytes = kBlockRows * kChannelPadding * sizeof(int32_t);

  /// Bytes, and room to widen them.
  static int64_t scratch_bytes(int64_t depth) {
    return kSumBytes + 3 * kBlockRows * round_up(depth, kAlignment);
  }

  QuantizedRows(const Kernels& kernels, Rows<const float> floats, Extent extent, std::byte* scratch)
      : count(extent.rows),
        sums(reinterpret_cast<int32_t*>(scratch)),
        stride(round_up(extent.columns, kAlignment)) {
    auto* bytes = reinterpret_cast<uint8_t*>(scratch + kSumBytes);
    for (int64_t row = 0; row < count; ++row) {
      float range[2] = {0, 0};
      kernels.extend_range(extent.columns, from(floats, row).data, range);
      const DynamicScaling scaling(range[0], range[1]);
      parameters[row] = {scaling.scale, {scaling.zero_point}};
      kernels.quantize(extent.columns, from(floats, row).data, bytes + row * stride,
                       parameters[row]);
    }
    data = bytes;
    if (kernels.gemm.depth == 4) return;
    data += kBlockRows * stride;
    kernels.widen(extent, {bytes, stride}, {reinterpret_cast<int16_t*>(data), stride});
    stride *= 2;
  }

  int64_t count;
  int32_t* sums;
  uint8_t* data = nullptr;
  int64_t stride;
  std::array<LinearParameters, kBlockRows> parameters;
};

/// Some gates' rows of W or R in one direction.
class GateMatrix {
 public:
  GateMatrix(ClaimContext& context, const GateWeights& weights, int64_t first_row, int64_t rows)
      : kernels_(&kernels_for(context.isa())),
        scales_(weights.scales.begin() + first_row, weights.scales.begin() + first_row + rows) {
    const int64_t depth = weights.codes.shape()[2];
    const int64_t padded = round_up(depth, kernels_->gemm.depth);
    run_ = {0, static_cast<int32_t>(padded * 4 / kernels_->gemm.depth)};
    scales_.resize(rows + kChannelPadding);
    const std::string recipe = fmt::format("int8 gates {} {}", first_row, rows);
    packed_ = context.packed<Packed>(weights.codes, recipe, [&] {
      const int8_t* codes = &weights.codes.values<int8_t>()[first_row * depth];
      std::vector<DepthPosition> positions(padded);
      for (int32_t k = 0; k < depth; ++k) positions[k].channel = k;
      const Filter filter{Tensor::view(codes, {rows, depth}), depth, 1, {}};
      Packed packed{pack_panels(*kernels_, {1, 1, depth, rows, {}, {}}, filter, 1, positions),
                    std::vector<int32_t>(rows + kChannelPadding)};
      for (int64_t row = 0; row < rows; ++row, codes += depth) {
        packed.totals[row] = std::accumulate(codes, codes + depth, 0);
      }
      return packed;
    });
  }

  /// output = start + input x weights. The output may be the start.
  void multiply(const QuantizedRows& input, Rows<const float> start, Rows<float> output) const {
    static constexpr int32_t kNoBias[kChannelPadding] = {};
    static constexpr auto kOrigins = [] {
      std::array<int32_t, kBlockRows> origins{};
      std::iota(origins.begin(), origins.end(), 0);
      return origins;
    }();
    GemmArgs gemm{};
    gemm.input = input.data;
    gemm.pixel_bytes = input.stride;
    gemm.origins = kOrigins.data();
    gemm.rows = input.count;
    gemm.runs = &run_;
    gemm.run_count = 1;
    gemm.bias = kNoBias;
    gemm.output = {nullptr, {}, input.sums, kChannelPadding};
    for (const Panel& panel : packed_->panels.panels) {
      gemm.weights = packed_->panels.weights.get() + panel.offset;
      gemm.columns = panel.columns;
      kernels_->gemm.run(gemm);
      kernels_->gate_sums({{input.count, panel.columns},
                           {input.sums, kChannelPadding},
                           input.parameters.data(),
                           &packed_->totals[panel.channel],
                           &scales_[panel.channel],
                           from(start, 0, panel.channel),
                           from(output, 0, panel.channel)});
    }
  }

 private:
  struct Packed {
    PackedPanels panels;
    std::vector<int32_t> totals;
  };

  const Kernels* kernels_;
  std::vector<float> scales_;
  DepthRun run_{};
  std::shared_ptr<const Packed> packed_;
};

struct Direction {
  Direction(ClaimContext& context, const RecurrentGeometry& g, int64_t index, const GateWeights& w,
            const GateWeights& r, const Tensor* both)
      : input(context, w, index * g.gates * g.hidden, g.gates * g.hidden),
        state(context, r, index * g.gates * g.hidden, joint_width(g)),
        bias(g, both, index, true) {
    if (g.cell == RecurrentCell::Gru)
      candidate.emplace(context, r, (3 * index + 2) * g.hidden, g.hidden);
  }

  GateMatrix input;
  GateMatrix state;
  std::optional<GateMatrix> candidate;  ///< A GRU's last gate.
  RecurrentBias bias;
};

class Recurrent final : public RecurrentKernel {
 public:
  Recurrent(const Target& context, const RecurrentGeometry& g,
            const std::vector<Direction>& directions)
      : RecurrentKernel(g), kernels_(kernels_for(context.isa())), directions_(directions) {
    const int threads = useful_threads(context, g.multiply_adds());
    const auto blocks = [&](int64_t rows, int64_t wanted) {
      return std::max(divide_up(rows, kBlockRows), std::min(rows, wanted));
    };
    input_blocks_ = blocks(g.steps * g.batch, threads);
    blocks_ = blocks(g.batch, divide_up(threads, g.directions));
    needs.thread_scratch = QuantizedRows::scratch_bytes(std::max(g.features, g.hidden));
  }

 private:
  void project_inputs(const KernelArgs& args) const override {
    const Rows<const float> input{args.inputs[kRecurrentX].as<float>(), g_.features};
    args.pool.parallel_for(input_blocks_, [&](int64_t index, int thread) {
      const Range block = piece(g_.steps * g_.batch, input_blocks_, index);
      const QuantizedRows rows(kernels_, from(input, block.begin), {block.size(), g_.features},
                               args.thread_scratch(thread));
      for (int64_t d = 0; d < g_.directions; ++d) {
        directions_[d].input.multiply(rows, {directions_[d].bias.joint.data()},
                                      from(sums_of(args, d), block.begin));
      }
    });
  }

  void apply_cell(const RecurrentStep& step, int64_t item) const override {
    const float* gates = from(step.sums, item).data;
    float* cell = from(step.cell, item).data;
    float* hidden = from(step.hidden, item).data;
    g_.cell == RecurrentCell::Lstm ? kernels_.lstm_cell(g_.hidden, gates, cell, hidden)
                                   : kernels_.gru_update(g_.hidden, gates, cell, hidden);
  }

  /// A GRU leaves what the state adds to its last gate in the place of the cell state.
  void add_state(const RecurrentStep& step) const override {
    const Direction& direction = directions_[step.direction];
    std::byte* scratch = step.args.thread_scratch(step.thread);
    const Extent extent{step.count, g_.hidden};
    const QuantizedRows hidden(kernels_, readable(step.hidden), extent, scratch);
    direction.state.multiply(hidden, readable(step.sums), step.sums);
    if (!direction.candidate) return;
    const Rows<const float> bias{direction.bias.last.data()};
    const auto reset = [&](Rows<float> input) {
      for (int64_t i = 0; i < step.count; ++i) {
        kernels_.gru_reset(g_.hidden, from(step.sums, i).data, from(input, i).data,
                           from(step.cell, i).data);
      }
    };
    if (g_.linear_before_reset) {
      direction.candidate->multiply(hidden, bias, step.cell);
      reset(step.cell);
    } else {
      reset(step.hidden);
      direction.candidate->multiply({kernels_, readable(step.cell), extent, scratch}, bias,
                                    step.cell);
    }
  }

  const Kernels& kernels_;
  const std::vector<Direction>& directions_;
  int64_t input_blocks_ = 1;
};

}  // namespace

Offer offer_recurrent(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const auto input = gate_weights(context, node.input(kRecurrentWeights));
  const auto state = gate_weights(context, node.input(kRecurrentStateWeights));
  for (const auto* weights : {&input, &state}) {
    if (const auto* declined = std::get_if<Declined>(weights)) return *declined;
  }
  if (!node.attributes.has(kQuantizesStates)) {
    return Declined{"the file quantizes only its weights"};
  }
  const RecurrentGeometry g = cell_geometry(context, node);
  const Tensor* bias = context.constant(node.input(kRecurrentBias));
  if (context.type(node.input(kRecurrentX)) != DataType::Float32) {
    return Declined{"its input is not float32"};
  }
  if (!bias && node.input(kRecurrentBias) != ValueId::None) {
    return Declined{"its bias is not constant"};
  }
  if (!g.usual_activations || g.input_forget || has_peepholes(context, node)) {
    return Declined{"its cell has peepholes, clipping, coupled gates or other activations"};
  }
  if (std::max(g.features, g.hidden) > kDeepest) return Declined{"its sums could overflow"};

  const auto& w = std::get<GateWeights>(input);
  const auto& r = std::get<GateWeights>(state);
  std::vector<Direction> directions;
  for (int64_t d = 0; d < g.directions; ++d) {
    directions.emplace_back(context, g, d, w, r, bias);
  }
  Claim claim = start_claim(context, {context, ValueId::None, {id, w.dequantizer, r.dequantizer}},
                            node.is("LSTM") ? "lstm" : "gru");
  set_recurrent_operands(node, claim);
  claim.bind = [&node, directions = std::move(directions)](const ShapeTable& shapes,
                                                           Target& target) {
    return std::make_unique<Recurrent>(target, recurrent_geometry(node, shapes), directions);
  };
  return claim;
}

}  // namespace octet::int8
