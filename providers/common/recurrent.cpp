#include "providers/common/recurrent.h"

#include <algorithm>

#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

constexpr int64_t kStates = 2;

/// The kernel's inputs keep the node's positions.
template <typename T>
const T* optional_input(const KernelArgs& args, size_t i) {
  return i < args.inputs.size() ? args.inputs[i].as<T>() : nullptr;
}

}  // namespace

RecurrentGeometry recurrent_geometry(const Node& node, const ShapeTable& shapes) {
  return recurrent_geometry(node, shapes[node.input(kRecurrentX)],
                            shapes[node.input(kRecurrentStateWeights)]);
}

RecurrentGeometry cell_geometry(const ClaimContext& context, const Node& node) {
  return recurrent_geometry(node, {1, 1, context.extent(node.input(kRecurrentX), 2)},
                            context.fixed_shape(node.input(kRecurrentStateWeights)));
}

RecurrentKernel::RecurrentKernel(const RecurrentGeometry& geometry) : g_(geometry) {
  needs.shared_scratch =
      Shape{g_.steps * g_.gates + kStates, g_.directions, g_.batch, g_.hidden, sizeof(float)}
          .elements();
  needs.multiply_adds = g_.multiply_adds();
}

Rows<float> RecurrentKernel::sums_of(const KernelArgs& args, int64_t direction) const {
  const Rows<float> all{scratch_as<float>(args.shared_scratch), g_.gates * g_.hidden};
  return from(all, direction * g_.steps * g_.batch);
}

void RecurrentKernel::run(const KernelArgs& args) const {
  const auto* lengths = optional_input<int32_t>(args, kRecurrentLengths);
  for (int64_t item = 0; lengths && item < g_.batch; ++item) {
    if (lengths[item] >= 0 && lengths[item] <= g_.steps) continue;
    fail(ErrorCode::InvalidArgument,
         "a recurrent layer's sequence length is {}, but there are {} steps", lengths[item],
         g_.steps);
  }
  project_inputs(args);
  const auto run_task = [&](int64_t task, int thread) {
    run_sequences(args, thread, task / blocks_, piece(g_.batch, blocks_, task % blocks_));
  };
  if (step_pieces_ == 1) return args.pool.parallel_for(g_.directions * blocks_, run_task);
  for (int64_t task = 0; task < g_.directions * blocks_; ++task) run_task(task, 0);
}

void RecurrentKernel::run_sequences(const KernelArgs& args, int thread, int64_t direction,
                                    Range items) const {
  const int64_t size = g_.hidden;
  const Rows<float> states{sums_of(args, g_.directions).data, kStates * size};
  const Rows<float> hidden = from(states, direction * g_.batch + items.begin);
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
    Rows<float> sums =
        from(sums_of(args, direction), g_.input_offset(time, items.begin) / g_.features);
    if (g_.batch_first) sums.stride *= g_.steps;
    const RecurrentStep step{
        args, thread, direction, items.size(), sums, hidden, from(hidden, 0, size)};
    add_state(step);
    float* all = args.outputs[0].as<float>();
    for (int64_t i = 0; i < items.size(); ++i) {
      if (time < length(i)) apply_cell(step, i);
      if (!all) continue;
      float* out = all + g_.output_offset(time, direction, items.begin + i);
      time < length(i) ? std::copy_n(from(hidden, i).data, size, out) : std::fill_n(out, size, 0.f);
    }
  }

  for_each_state([&](int64_t /*i*/, int64_t s, const float* state, int64_t offset) {
    if (1 + s < std::ssize(args.outputs) && args.outputs[1 + s].data) {
      std::copy_n(state, size, args.outputs[1 + s].as<float>() + offset);
    }
  });
}

RecurrentBias::RecurrentBias(const RecurrentGeometry& g, const Tensor* both, int64_t direction,
                             bool last_apart)
    : joint(g.gates * g.hidden), last(g.gates * g.hidden - joint_width(g)) {
  const int64_t width = std::ssize(joint);
  const int64_t first_apart = last_apart ? joint_width(g) : width;
  for (int64_t i = 0; both && i < width; ++i) {
    const float* own = &both->values<float>()[2 * direction * width];
    joint[i] = own[i];
    (i < first_apart ? joint[i] : last[i - first_apart]) += own[width + i];
  }
}

bool has_peepholes(ClaimContext& context, const Node& node) {
  if (node.input(kRecurrentPeepholes) == ValueId::None) return false;
  const Tensor* weights = context.constant(node.input(kRecurrentPeepholes));
  return !weights || to_floats(*weights) != std::vector<float>(weights->size());
}

void set_recurrent_operands(const Node& node, Claim& claim) {
  for (const size_t i :
       {kRecurrentX, kRecurrentLengths, kRecurrentInitialHidden, kRecurrentInitialCell}) {
    claim.inputs.resize(i + 1);
    claim.inputs[i] = {node.input(i)};
  }
  for (const ValueId output : node.outputs) claim.outputs.push_back({output});
}

}  // namespace octet
