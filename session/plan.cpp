#include "session/plan.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "ops/passes/passes.h"
#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/sanitizer.h"
#include "session/by_item.h"
#include "session/executor.h"

namespace octet {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return first < second + b.size_bytes() && second < first + a.size_bytes();
}

/// Keeps a result's memory if it can take the value. It cannot while the run reads it, as when a
/// recurrent state is fed back.
void fit_result(const Run& run, size_t index, DataType type, const Shape& shape) {
  Tensor& result = run.results[index];
  const auto clashes = [&](const Tensor& other) { return overlap(result, other); };
  if (result.type() != type || result.shape() != shape ||
      std::any_of(run.inputs.begin(), run.inputs.end(), clashes) ||
      std::any_of(run.results.data(), &result, clashes)) {
    require_memory(shape.elements() * element_size(type));
    std::optional<BudgetScope> unbudgeted;
    if (run.outermost) unbudgeted.emplace();
    result = Tensor(type, shape);
  }
}

/// Refuses before the providers build tables in proportion to the shapes.
void require_values_within(const Graph& graph, size_t limit) {
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (output == ValueId::None || !graph[output].shape) continue;
      const size_t bytes = graph[output].shape->elements() * element_size(graph[output].type);
      if (bytes > limit) {
        fail(ErrorCode::LimitExceeded,
             "{}: its {} output needs {} bytes, more than the limit of {} (max_memory)",
             describe(graph, node), to_string(*graph[output].shape), bytes, limit);
      }
    }
  }
}

/// A view of one item of a batch, which keeps the batch's axis.
Tensor item_of(const Tensor& batch, int64_t index) {
  Shape shape = batch.shape();
  const size_t offset = batch.size_bytes() / shape[0] * index;
  shape[0] = 1;
  return Tensor::view(batch.type(), shape, static_cast<const std::byte*>(batch.data()) + offset);
}

size_t aligned(size_t bytes) {
  return round_up(static_cast<int64_t>(bytes + kRedZoneBytes), 2 * kAlignment);
}

}  // namespace

void Run::poll_cancellation() const {
  if (!options.should_stop) return;
  const BudgetScope unbudgeted;
  if (options.should_stop()) fail(ErrorCode::Cancelled, "the run was cancelled");
}

Plan::Plan(const Graph& graph, std::span<const Tensor> inputs, Environment& environment,
           Nesting nesting)
    : options_(environment.options) {
  for (const Tensor& input : inputs) inputs_.push_back({input.type(), input.shape()});
  Graph specialized = specialize(graph, inputs_);
  require_values_within(specialized, options_.limits.max_memory);
  if (options_.optimize && !options_.observer && runs_best_by_item(graph, specialized) &&
      plan_by_item(graph, specialized, inputs[0], environment)) {
    return;
  }
  steps_ = partition(specialized, environment, nesting);
  memory_ = plan_memory(specialized, steps_);
  for (const Step& step : steps_) {
    shared_scratch_ = std::max(shared_scratch_, aligned(step.claim.shared_scratch));
    thread_scratch_ = std::max(thread_scratch_, aligned(step.claim.thread_scratch));
    if (step.kind == Step::Kind::Tail) {
      tail_ = std::make_unique<Executor>(step.tail, environment, Nesting{nesting.tails + 1, false});
    }
  }
  check_memory_limit();
}

Plan::~Plan() = default;

bool Plan::plan_by_item(const Graph& graph, const Graph& specialized, const Tensor& input,
                        Environment& environment) {
  const Tensor item = item_of(input, 0);
  const TensorInfo info{item.type(), item.shape()};
  try {
    const Graph single = specialize(graph, {&info, 1});
    for (const ValueId output : graph.outputs) {
      Shape expected = *specialized[output].shape;
      expected[0] = 1;
      if (single[output].shape != expected) return false;
    }
  } catch (const Error&) {
    return false;
  }
  item_ = std::make_unique<const Plan>(graph, std::span(&item, 1), environment, Nesting{});
  return true;
}

void Plan::execute_by_item(const Run& run, RunState& state, SubgraphRunner& subgraphs) const {
  const int64_t items = run.inputs[0].shape()[0];
  const MemoryPlan& memory = item_->memory_;
  run.results.resize(memory.outputs.size());
  state.item_results.resize(memory.outputs.size());
  for (size_t i = 0; i < memory.outputs.size(); ++i) {
    const Slot& slot = memory.slots[memory.outputs[i]];
    Shape shape = slot.shape;
    shape[0] = items;
    fit_result(run, i, slot.type, shape);
  }
  for (int64_t item = 0; item < items; ++item) {
    const Tensor input = item_of(run.inputs[0], item);
    for (size_t i = 0; i < run.results.size(); ++i) {
      state.item_results[i] = item_of(run.results[i], item);
    }
    item_->execute({{&input, 1}, state.item_results, run.options, run.loops, run.timings}, state,
                   subgraphs);
  }
}

size_t Plan::working_bytes() const {
  if (item_) return item_->working_bytes();
  return memory_.arena_bytes + shared_scratch_ + thread_scratch_ * options_.thread_pool->threads();
}

void Plan::check_memory_limit() const {
  size_t bytes = working_bytes();
  for (const size_t output : memory_.outputs) {
    const Slot& slot = memory_.slots[output];
    if (bytes > options_.limits.max_memory) break;  // Before the sum can overflow.
    bytes += slot.shape.elements() * element_size(slot.type);
  }
  if (bytes > options_.limits.max_memory) {
    fail(ErrorCode::LimitExceeded,
         "a run needs at least {} bytes, more than the limit of {} (max_memory)", bytes,
         options_.limits.max_memory);
  }
}

bool Plan::fits(std::span<const Tensor> inputs) const {
  return std::equal(inputs.begin(), inputs.end(), inputs_.begin(), inputs_.end(),
                    [](const Tensor& given, const TensorInfo& planned) {
                      return given.type() == planned.type && given.shape() == planned.shape;
                    });
}

void Plan::execute(const Run& run, RunState& state, SubgraphRunner& subgraphs) const {
  using Clock = std::chrono::steady_clock;
  if (item_) return execute_by_item(run, state, subgraphs);
  prepare_results(run);
  std::byte* arena = state.arena.reserve(working_bytes());
  bind_slots(run, state, arena);

  for (size_t i = 0; i < steps_.size(); ++i) {
    run.poll_cancellation();
    const Step& step = steps_[i];
    const auto start = run.timings.empty() ? Clock::time_point() : Clock::now();
    switch (step.kind) {
      case Step::Kind::Kernel: run_kernel(step, state, arena); break;
      case Step::Kind::Observe: {
        const BudgetScope unbudgeted;
        options_.observer->observe(step.info.name, tensor_in(step.input_slots[0], state));
        break;
      }
      case Step::Kind::Dynamic:
      case Step::Kind::Tail: run_dynamic(step, run, state, subgraphs); break;
    }
    if (!run.timings.empty()) {
      run.timings[i] = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    }
  }
  collect_results(run, state);
}

void Plan::prepare_results(const Run& run) const {
  run.results.resize(memory_.outputs.size());
  for (size_t i = 0; i < run.results.size(); ++i) {
    const Slot& slot = memory_.slots[memory_.outputs[i]];
    if (slot.storage != Slot::Storage::Dynamic) fit_result(run, i, slot.type, slot.shape);
  }
}

void Plan::bind_slots(const Run& run, RunState& state, std::byte* arena) const {
  state.dynamic.resize(memory_.dynamic_tensors);
  state.buffers.clear();
  for (const Slot& slot : memory_.slots) {
    const void* base = nullptr;
    switch (slot.storage) {
      case Slot::Storage::Arena: base = arena; break;
      case Slot::Storage::Input: base = run.inputs[slot.index].data(); break;
      case Slot::Storage::Output: base = run.results[slot.index].data(); break;
      case Slot::Storage::Constant: base = slot.constant.data(); break;
      case Slot::Storage::Dynamic:
      case Slot::Storage::Absent: break;
    }
    // An empty input may have no address, and memcpy must not be given null.
    if (base == nullptr && slot.storage != Slot::Storage::Absent) base = arena;
    state.buffers.push_back(
        {static_cast<std::byte*>(const_cast<void*>(base)) + slot.offset, slot.pixel_stride});
  }
}

Tensor Plan::tensor_in(size_t index, const RunState& state) const {
  const Slot& slot = memory_.slots[index];
  if (slot.storage == Slot::Storage::Absent) return {};
  if (slot.storage == Slot::Storage::Dynamic) return state.dynamic[slot.index];
  return Tensor::view(slot.type, slot.shape, state.buffers[index].data);
}

void Plan::run_kernel(const Step& step, RunState& state, std::byte* arena) const {
  if (!step.claim.kernel) return;
  if (kRedZoneBytes > 0) fence_in(step, state, arena);
  std::byte* scratch = arena + memory_.arena_bytes;
  state.operands.clear();
  for (const size_t slot : step.input_slots) state.operands.push_back(state.buffers[slot]);
  for (const size_t slot : step.output_slots) state.operands.push_back(state.buffers[slot]);
  const std::span<const Buffer> operands(state.operands);
  const size_t inputs = step.input_slots.size();
  step.claim.kernel->run({operands.first(inputs), operands.subspan(inputs), *options_.thread_pool,
                          scratch, scratch + shared_scratch_, thread_scratch_});
  allow_access(arena, working_bytes());
}

void Plan::fence_in(const Step& step, const RunState& state, std::byte* arena) const {
  forbid_access(arena, working_bytes());
  for (const auto* slots : {&step.input_slots, &step.output_slots}) {
    for (const size_t index : *slots) {
      const Slot& slot = memory_.slots[index];
      if (slot.storage != Slot::Storage::Arena || slot.shape.elements() == 0) continue;
      const int64_t channels = slot.shape.size() > 1 ? slot.shape[1] : 1;
      const int64_t extent = (slot.shape.elements() / channels - 1) * slot.pixel_stride + channels;
      allow_access(state.buffers[index].data, extent * element_size(slot.type));
    }
  }
  std::byte* scratch = arena + memory_.arena_bytes;
  allow_access(scratch, step.claim.shared_scratch);
  for (int thread = 0; thread < options_.thread_pool->threads(); ++thread) {
    allow_access(scratch + shared_scratch_ + thread * thread_scratch_, step.claim.thread_scratch);
  }
}

void Plan::run_dynamic(const Step& step, const Run& run, RunState& state,
                       SubgraphRunner& subgraphs) const {
  std::vector<Tensor> inputs;
  for (const size_t slot : step.input_slots) inputs.push_back(tensor_in(slot, state));
  std::vector<Tensor> outputs;
  if (step.kind == Step::Kind::Tail) {
    tail_->run({inputs, outputs, run.options, run.loops});
  } else {
    try {
      run.loops.require_room(step.node, inputs);
      outputs = evaluate(step.node, inputs, &subgraphs);
    } catch (const Error& error) {
      fail_within(fmt::format("{} '{}'", step.node.op_type, step.node.name), error);
    }
  }
  for (size_t i = 0; i < step.output_slots.size(); ++i) {
    const Slot& slot = memory_.slots[step.output_slots[i]];
    if (slot.storage != Slot::Storage::Dynamic) continue;
    // An operator may pass an input through, and the arena will reuse that memory.
    const auto shares = [&](const Tensor& input) { return overlap(outputs[i], input); };
    const bool borrowed = std::any_of(inputs.begin(), inputs.end(), shares);
    state.dynamic[slot.index] = borrowed ? outputs[i].clone() : std::move(outputs[i]);
  }
}

void Plan::collect_results(const Run& run, RunState& state) const {
  for (size_t i = 0; i < run.results.size(); ++i) {
    const Tensor value = tensor_in(memory_.outputs[i], state);
    if (value.data() == run.results[i].data() && value.size() > 0) continue;
    fit_result(run, i, value.type(), value.shape());
    if (value.size() > 0) std::memcpy(run.results[i].data(), value.data(), value.size_bytes());
  }
  state.dynamic.clear();
}

}  // namespace octet
