// LSTM and GRU with dequantized weights. Each row that meets the weights, be it one step's input or
// a state, is quantized to its own range, so that a sequence's result does not depend on the rest
// of the batch. What is carried from step to step stays in float.

#include "ops/params/recurrent.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "providers/int8/offers.h"
#include "providers/int8/panels.h"
#include "runtime/aligned.h"
#include "runtime/fail.h"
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
  const NodeId id = context.uses().producer(value);
  const Node* node = id == NodeId::None ? nullptr : &context.graph()[id];
  const Tensor* codes =
      node && node->is("DequantizeLinear") ? context.constant(node->input(0)) : nullptr;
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
  GateWeights weights{id, *codes, std::vector<float>(shape[0] * shape[1])};
  const std::vector<float> given = to_floats(*scales);
  for (size_t i = 0; i < weights.scales.size(); ++i) weights.scales[i] = given[i % given.size()];
  return weights;
}

template <typename T>
Rows<T> from(Rows<T> rows, int64_t row, int64_t column = 0) {
  return {rows.data + row * rows.stride + column, rows.stride};
}

Rows<const float> readable(Rows<float> rows) { return {rows.data, rows.stride}; }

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
      const float step = (range[1] - range[0]) / 255;
      const float scale = step > 0 ? step : 1;
      const float zero = std::nearbyint(-range[0] / scale);
      parameters[row] = {scale, {zero > 0 ? static_cast<int32_t>(std::min(zero, 255.0F)) : 0}};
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
  GateMatrix input;
  GateMatrix state;
  /// A GRU's last gate is apart, since the reset gate comes between.
  std::optional<GateMatrix> candidate;
  /// W's and R's together, but for the part of R's that belongs to `candidate`.
  std::vector<float> bias;
  std::vector<float> candidate_bias;
};

Direction pack_direction(ClaimContext& context, const RecurrentGeometry& g, int64_t index,
                         const GateWeights& input, const GateWeights& state, const Tensor* bias) {
  const int64_t width = g.gates * g.hidden;
  const int64_t joint = g.cell == RecurrentCell::Gru ? 2 * g.hidden : width;
  Direction direction{GateMatrix(context, input, index * width, width),
                      GateMatrix(context, state, index * width, joint), std::nullopt,
                      std::vector<float>(width), std::vector<float>(width - joint)};
  if (joint < width) direction.candidate.emplace(context, state, index * width + joint, g.hidden);
  for (int64_t i = 0; bias && i < width; ++i) {
    const float* both = &bias->values<float>()[2 * index * width];
    direction.bias[i] = both[i];
    (i < joint ? direction.bias[i] : direction.candidate_bias[i - joint]) += both[width + i];
  }
  return direction;
}

/// The kernel's inputs keep the node's positions.
template <typename T>
const T* optional_input(const KernelArgs& args, size_t i) {
  return i < args.inputs.size() ? args.inputs[i].as<T>() : nullptr;
}

class Recurrent final : public Kernel {
 public:
  Recurrent(ClaimContext& context, Claim& claim, const RecurrentGeometry& g,
            std::vector<Direction> directions)
      : kernels_(kernels_for(context.isa())), g_(g), directions_(std::move(directions)) {
    const int threads = useful_threads(context, g.multiply_adds());
    const auto blocks = [&](int64_t rows, int64_t wanted) {
      return std::max(divide_up(rows, kBlockRows), std::min(rows, wanted));
    };
    input_blocks_ = blocks(g.steps * g.batch, threads);
    batch_blocks_ = blocks(g.batch, divide_up(threads, g.directions));
    const int64_t floats = g.steps * g.gates + kStates;
    claim.shared_scratch = Shape{floats, g.directions, g.batch, g.hidden, sizeof(float)}.elements();
    claim.thread_scratch = QuantizedRows::scratch_bytes(std::max(g.features, g.hidden));
  }

  void run(const KernelArgs& args) const override {
    const auto* lengths = optional_input<int32_t>(args, kRecurrentLengths);
    for (int64_t item = 0; lengths && item < g_.batch; ++item) {
      if (lengths[item] >= 0 && lengths[item] <= g_.steps) continue;
      fail(ErrorCode::InvalidArgument,
           "a recurrent layer's sequence length is {}, but there are {} steps", lengths[item],
           g_.steps);
    }
    args.pool.parallel_for(input_blocks_, [&](int64_t block, int thread) {
      project_inputs(args, block, args.thread_scratch(thread));
    });
    args.pool.parallel_for(g_.directions * batch_blocks_, [&](int64_t task, int thread) {
      run_sequences(args, task / batch_blocks_, task % batch_blocks_, args.thread_scratch(thread));
    });
  }

 private:
  static constexpr int64_t kStates = 2;

  /// A row for each step and sequence, in the input's order. The states follow the last direction.
  Rows<float> sums_of(const KernelArgs& args, int64_t direction) const {
    return from(Rows<float>{reinterpret_cast<float*>(args.shared_scratch), g_.gates * g_.hidden},
                direction * g_.steps * g_.batch);
  }

  void project_inputs(const KernelArgs& args, int64_t block, std::byte* scratch) const {
    const int64_t first = g_.steps * g_.batch * block / input_blocks_;
    const int64_t end = g_.steps * g_.batch * (block + 1) / input_blocks_;
    const Rows<const float> input{args.inputs[kRecurrentX].as<float>(), g_.features};
    const QuantizedRows rows(kernels_, from(input, first), {end - first, g_.features}, scratch);
    for (int64_t d = 0; d < g_.directions; ++d) {
      directions_[d].input.multiply(rows, {directions_[d].bias.data()},
                                    from(sums_of(args, d), first));
    }
  }

  void run_sequences(const KernelArgs& args, int64_t direction, int64_t block,
                     std::byte* scratch) const {
    const int64_t size = g_.hidden;
    const int64_t first = g_.batch * block / batch_blocks_;
    const int64_t count = g_.batch * (block + 1) / batch_blocks_ - first;
    const Rows<float> states = from(Rows<float>{sums_of(args, g_.directions).data, kStates * size},
                                    direction * g_.batch + first);
    const auto* lengths = optional_input<int32_t>(args, kRecurrentLengths);
    const auto length = [&](int64_t i) { return lengths ? lengths[first + i] : g_.steps; };
    const auto copy_or_clear = [size](const float* source, float* target) {
      source ? std::copy_n(source, size, target) : std::fill_n(target, size, 0.0F);
    };
    for (int64_t i = 0; i < count * kStates; ++i) {
      const int64_t item = i / kStates;
      const auto* initial = optional_input<float>(args, kRecurrentInitialHidden + i % kStates);
      const bool given = initial != nullptr && length(item) > 0;
      copy_or_clear(given ? initial + g_.state_offset(direction, first + item) : nullptr,
                    states.data + i * size);
    }

    for (int64_t done = 0; done < g_.steps; ++done) {
      const int64_t time = g_.runs_backwards(direction) ? g_.steps - 1 - done : done;
      Rows<float> sums = from(sums_of(args, direction), g_.input_offset(time, first) / g_.features);
      if (g_.batch_first) sums.stride *= g_.steps;
      multiply_states(directions_[direction], count, states, sums, scratch);
      for (int64_t i = 0; i < count; ++i) {
        float* hidden = from(states, i).data;
        const bool running = time < length(i);
        if (running && g_.cell == RecurrentCell::Lstm) {
          kernels_.lstm_cell(size, from(sums, i).data, hidden + size, hidden);
        } else if (running) {
          kernels_.gru_update(size, from(sums, i).data, hidden + size, hidden);
        }
        if (auto* all = args.outputs[0].as<float>()) {
          copy_or_clear(running ? hidden : nullptr,
                        all + g_.output_offset(time, direction, first + i));
        }
      }
    }

    for (int64_t s = 0; s < kStates && 1 + s < std::ssize(args.outputs); ++s) {
      auto* last = args.outputs[1 + s].as<float>();
      for (int64_t i = 0; last && i < count; ++i) {
        std::copy_n(from(states, i, s * size).data, size,
                    last + g_.state_offset(direction, first + i));
      }
    }
  }

  /// Adds the hidden states' products to the sums. A GRU leaves what they add to its last gate in
  /// the place of the cell state, which it lacks.
  void multiply_states(const Direction& direction, int64_t count, Rows<float> states,
                       Rows<float> sums, std::byte* scratch) const {
    const Extent extent{count, g_.hidden};
    const QuantizedRows hidden(kernels_, readable(states), extent, scratch);
    direction.state.multiply(hidden, readable(sums), sums);
    if (!direction.candidate) return;
    const Rows<float> terms = from(states, 0, g_.hidden);
    const Rows<const float> bias{direction.candidate_bias.data()};
    const auto reset = [&](Rows<float> input) {
      for (int64_t i = 0; i < count; ++i) {
        kernels_.gru_reset(g_.hidden, from(sums, i).data, from(input, i).data, from(terms, i).data);
      }
    };
    if (g_.linear_before_reset) {
      direction.candidate->multiply(hidden, bias, terms);
      reset(terms);
    } else {
      reset(states);
      direction.candidate->multiply({kernels_, readable(terms), extent, scratch}, bias, terms);
    }
  }

  const Kernels& kernels_;
  RecurrentGeometry g_;
  std::vector<Direction> directions_;
  int64_t input_blocks_ = 1;
  int64_t batch_blocks_ = 1;
};

bool has_peepholes(ClaimContext& context, const Node& node) {
  if (node.input(kRecurrentPeepholes) == ValueId::None) return false;
  const Tensor* weights = context.constant(node.input(kRecurrentPeepholes));
  return !weights || to_floats(*weights) != std::vector<float>(weights->size());
}

}  // namespace

Offer offer_recurrent(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const auto input = gate_weights(context, node.input(kRecurrentWeights));
  const auto state = gate_weights(context, node.input(kRecurrentStateWeights));
  for (const auto* weights : {&input, &state}) {
    if (const auto* declined = std::get_if<Declined>(weights)) return *declined;
  }
  const RecurrentGeometry g = recurrent_geometry(node, context.shape(node.input(kRecurrentX)),
                                                 context.shape(node.input(kRecurrentStateWeights)));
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
    directions.push_back(pack_direction(context, g, d, w, r, bias));
  }
  Claim claim = start_claim({context, ValueId::None, {id, w.dequantizer, r.dequantizer}},
                            node.is("LSTM") ? "lstm" : "gru");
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

}  // namespace octet::int8
