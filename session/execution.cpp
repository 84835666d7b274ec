#include "session/execution.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "runtime/fail.h"
#include "runtime/sanitizer.h"

namespace octet {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data());
  const auto second = reinterpret_cast<uintptr_t>(b.data());
  return first < second + b.size_bytes() && second < first + a.size_bytes();
}

/// Whether a result's memory can take the value. It cannot while the run reads it, as when a
/// recurrent state is fed back, unless it is the very input that the graph updates.
bool can_take(const Run& run, size_t index, DataType type, const Shape& shape,
              size_t updated = MemoryPlan::kNoInput) {
  const Tensor& result = run.results[index];
  if (result.type() != type || result.shape() != shape) return false;
  for (size_t i = 0; i < run.inputs.size(); ++i) {
    if (overlap(result, run.inputs[i]) && (i != updated || result.data() != run.inputs[i].data()))
      return false;
  }
  const auto clashes = [&](const Tensor& other) { return overlap(result, other); };
  return std::ranges::none_of(std::span(run.results).first(index), clashes);
}

/// Keeps a result's memory if it can take the value, and otherwise replaces it.
void fit_result(const Run& run, Environment& environment, size_t index, DataType type,
                const Shape& shape, size_t updated = MemoryPlan::kNoInput) {
  if (can_take(run, index, type, shape, updated)) return;
  run.results[index] = {};
  require_memory(shape.elements() * element_size(type));
  run.results[index] =
      run.outermost ? environment.results->allocate(type, shape) : Tensor(type, shape);
}

/// A view of one item of a batch, which keeps the batch's axis.
Tensor item_of(const Tensor& batch, int64_t index) {
  Shape shape = batch.shape();
  const size_t offset = batch.size_bytes() / shape[0] * index;
  shape[0] = 1;
  return Tensor::view(batch.type(), shape, static_cast<const std::byte*>(batch.data()) + offset);
}

/// Runs the bodies of one If, Loop or Scan.
class Bodies final : public SubgraphRunner {
 public:
  Bodies(const Executor& executor, const Run& outer, bool loops)
      : executor_(executor), outer_(outer), loops_(loops) {}

  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs) override {
    if (loops_) outer_.loops.count_iteration();
    outer_.poll_cancellation();  // A body may have no steps.
    std::vector<Tensor> results;
    executor_.body(graph).run(
        {inputs, results, outer_.options, outer_.loops, outer_.log, outer_.outermost});
    return results;
  }

 private:
  const Executor& executor_;
  const Run& outer_;
  bool loops_;
};

class Execution {
 public:
  Execution(const Plan& plan, const Run& run, Workspace& workspace, const Executor& executor)
      : plan_(plan),
        matching_(*plan.matching()),
        memory_(matching_.memory),
        options_(matching_.environment.options),
        run_(run),
        workspace_(workspace),
        executor_(executor) {}

  /// `log` is empty, or has an entry for each step.
  void run(std::span<StepLog::Entry> log) {
    using Clock = std::chrono::steady_clock;
    prepare_results();
    find_buffers();
    for (size_t i = 0; i < matching_.steps.size(); ++i) {
      run_.poll_cancellation();
      const Step& step = matching_.steps[i];
      const auto start = log.empty() ? Clock::time_point() : Clock::now();
      if (const Kernel* kernel = plan_.kernel(i)) {
        run_kernel(step, *kernel);
      } else if (step.kind == Step::Kind::Observe) {
        const BudgetScope unbudgeted;
        options_.observer->observe(step.info.name, tensor_in(step.input_slots[0]));
      } else if (step.kind != Step::Kind::Kernel) {
        if (!log.empty() && !log[i].inside) log[i].inside = std::make_unique<StepLog>();
        run_dynamic(step, log.empty() ? nullptr : log[i].inside.get());
      }
      if (!log.empty())
        log[i].milliseconds +=
            std::chrono::duration<double, std::milli>(Clock::now() - start).count();
    }
    collect_results();
  }

 private:
  void prepare_results() {
    run_.results.resize(memory_.outputs.size());
    for (size_t i = 0; i < run_.results.size(); ++i) {
      const size_t slot = memory_.outputs[i];
      if (memory_.slots[slot].storage == Slot::Storage::Dynamic) continue;
      fit_result(run_, matching_.environment, i, memory_.slots[slot].type, plan_.shape(slot),
                 memory_.updated_inputs[i]);
    }
  }

  void find_buffers() {
    workspace_.dynamic.resize(memory_.dynamic_tensors);
    workspace_.buffers.clear();
    for (size_t i = 0; i < memory_.slots.size(); ++i) {
      const Slot& slot = memory_.slots[i];
      const void* base = nullptr;
      switch (slot.storage) {
        case Slot::Storage::Arena: base = workspace_.arena; break;
        case Slot::Storage::Input: base = run_.inputs[slot.index].data(); break;
        case Slot::Storage::Output: base = run_.results[slot.index].data(); break;
        case Slot::Storage::Constant: base = memory_.constants[slot.index].data(); break;
        case Slot::Storage::ShapeValue: base = plan_.shape_value(slot.index).data(); break;
        case Slot::Storage::Dynamic:
        case Slot::Storage::Absent: break;
      }
      // An empty input may have no address, and memcpy must not be given null.
      if (base == nullptr && slot.storage != Slot::Storage::Absent) base = workspace_.arena;
      const Plan::Place& place = plan_.place(i);
      workspace_.buffers.push_back(
          {static_cast<std::byte*>(const_cast<void*>(base)) + place.offset, place.pixel_stride});
    }
  }

  Tensor tensor_in(size_t index) const {
    const Slot& slot = memory_.slots[index];
    if (slot.storage == Slot::Storage::Absent) return {};
    if (slot.storage == Slot::Storage::Dynamic) return workspace_.dynamic[slot.index];
    return Tensor::view(slot.type, plan_.shape(index), workspace_.buffers[index].data);
  }

  void run_kernel(const Step& step, const Kernel& kernel) {
    if (kRedZoneBytes > 0) fence_in(step, kernel.needs);
    std::byte* scratch = workspace_.arena + plan_.value_bytes();
    std::vector<Buffer>& operands = workspace_.operands;
    operands.clear();
    for (const size_t slot : step.input_slots) operands.push_back(workspace_.buffers[slot]);
    for (const size_t slot : step.output_slots) operands.push_back(workspace_.buffers[slot]);
    const size_t inputs = step.input_slots.size();
    struct Unfence {
      const Execution& execution;
      ~Unfence() {
        if (kRedZoneBytes > 0)
          allow_access(execution.workspace_.arena, execution.plan_.working_bytes());
      }
    } const unfence{*this};
    kernel.run({std::span(operands).first(inputs), std::span(operands).subspan(inputs),
                *options_.thread_pool, scratch, scratch + plan_.shared_scratch(),
                plan_.thread_scratch()});
  }

  /// Has AddressSanitizer report any access to the arena outside the step's operands and scratch.
  void fence_in(const Step& step, const KernelNeeds& needs) const {
    forbid_access(workspace_.arena, plan_.working_bytes());
    for (const auto* slots : {&step.input_slots, &step.output_slots}) {
      for (const size_t index : *slots) {
        const Shape shape = plan_.shape(index);
        if (memory_.slots[index].storage != Slot::Storage::Arena || shape.elements() == 0) continue;
        const int64_t channels = shape.size() > 1 ? shape[1] : 1;
        const int64_t extent =
            (shape.elements() / channels - 1) * plan_.place(index).pixel_stride + channels;
        allow_access(workspace_.buffers[index].data,
                     extent * element_size(memory_.slots[index].type));
      }
    }
    std::byte* scratch = workspace_.arena + plan_.value_bytes();
    allow_access(scratch, needs.shared_scratch);
    for (int thread = 0; thread < options_.thread_pool->threads(); ++thread) {
      allow_access(scratch + plan_.shared_scratch() + thread * plan_.thread_scratch(),
                   needs.thread_scratch);
    }
  }

  /// Whether a tail's or an If's results are all the run's own, and so can be handed on uncopied.
  bool gives_only_results(const Step& step) const {
    const auto is_result = [&](size_t slot) {
      return memory_.slots[slot].storage == Slot::Storage::Absent ||
             std::ranges::count(memory_.outputs, slot) > 0;
    };
    return (step.kind == Step::Kind::Tail || matching_.graph[step.claim.nodes[0]].is("If")) &&
           std::ranges::all_of(step.output_slots, is_result);
  }

  void run_dynamic(const Step& step, StepLog* log) {
    std::vector<Tensor> inputs;
    inputs.reserve(step.input_slots.size());
    for (const size_t slot : step.input_slots) inputs.push_back(tensor_in(slot));
    std::vector<Tensor> outputs;
    const bool hands_on = gives_only_results(step);
    const Run inner{inputs, outputs, run_.options, run_.loops, log, run_.outermost && hands_on};
    if (step.kind == Step::Kind::Tail) {
      matching_.tail->run(inner);
    } else {
      const Node& node = matching_.graph[step.claim.nodes[0]];
      Bodies bodies(executor_, inner, !node.is("If"));
      try {
        run_.loops.require_room(node, inputs);
        outputs = evaluate(node, inputs, &bodies);
      } catch (const Error& error) {
        fail_within(describe(matching_.graph, node), error);
      }
    }
    for (size_t i = 0; i < step.output_slots.size(); ++i) {
      const Slot& slot = memory_.slots[step.output_slots[i]];
      if (slot.storage != Slot::Storage::Dynamic) continue;
      // An operator may pass an input through, and the arena will reuse that memory.
      const auto shares = [&](const Tensor& input) { return overlap(outputs[i], input); };
      const bool borrowed = !hands_on && std::ranges::any_of(inputs, shares);
      workspace_.dynamic[slot.index] = borrowed ? outputs[i].clone() : std::move(outputs[i]);
      if (hands_on) handed_on_.push_back(step.output_slots[i]);
    }
  }

  void collect_results() {
    for (size_t i = 0; i < run_.results.size(); ++i) {
      const Tensor value = tensor_in(memory_.outputs[i]);
      if (value.data() == run_.results[i].data() && value.size() > 0) continue;
      // `prepare_results` has fitted the others.
      if (memory_.slots[memory_.outputs[i]].storage == Slot::Storage::Dynamic) {
        // Only once, if several results are the same value.
        if (!can_take(run_, i, value.type(), value.shape()) &&
            std::erase(handed_on_, memory_.outputs[i]) > 0) {
          run_.results[i] = value;
          continue;
        }
        fit_result(run_, matching_.environment, i, value.type(), value.shape());
      }
      if (value.size() > 0) std::memcpy(run_.results[i].data(), value.data(), value.size_bytes());
    }
  }

  const Plan& plan_;
  const Matching& matching_;
  const MemoryPlan& memory_;
  const SessionOptions& options_;
  const Run& run_;
  Workspace& workspace_;
  const Executor& executor_;
  std::vector<size_t> handed_on_;  ///< Slots whose tensors were allocated as results.
};

}  // namespace

void execute(const std::shared_ptr<const Plan>& whole, const Run& run, const Executor& executor) {
  const Plan& plan = whole->steps();
  const MemoryPlan& memory = plan.matching()->memory;
  Environment& environment = plan.matching()->environment;
  const auto log = run.log ? run.log->entries_for(whole) : std::span<StepLog::Entry>();
  const Workspaces::Lease lease(environment.workspaces, plan.working_bytes());
  if (&plan == whole.get()) return Execution(plan, run, *lease, executor).run(log);

  const int64_t items = run.inputs[0].shape()[0];
  std::vector<Tensor>& parts = (*lease).item_results;
  run.results.resize(memory.outputs.size());
  parts.resize(memory.outputs.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    Shape shape = plan.shape(memory.outputs[i]);
    shape[0] = items;
    fit_result(run, environment, i, memory.slots[memory.outputs[i]].type, shape);
  }
  for (int64_t item = 0; item < items; ++item) {
    const Tensor input = item_of(run.inputs[0], item);
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = item_of(run.results[i], item);
    Execution(plan, {{&input, 1}, parts, run.options, run.loops}, *lease, executor)
        .run(item + 1 == items ? log : std::span<StepLog::Entry>());
  }
}

}  // namespace octet
