#include "session/memory_plan.h"

#include <algorithm>
#include <array>

#include "providers/movement/layout_conversion.h"

namespace octet {
namespace {

constexpr size_t kNone = ~size_t{0};

class MemoryPlanner {
 public:
  MemoryPlanner(const Graph& graph, const ShapeTable& shapes, ShapeGuards& guards)
      : graph_(graph),
        shapes_(shapes),
        guards_(guards),
        slot_of_(graph.values.size(), {kNone, kNone}) {}

  MemoryPlan run(std::vector<Step>& steps) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      Slot& slot = plan_.slots[add_slot(graph_.inputs[i], Layout::Plain)];
      slot.storage = Slot::Storage::Input;
      slot.index = i;
    }
    for (Step& step : steps) bind(std::move(step));
    for (const ValueId output : graph_.outputs) plan_.outputs.push_back(read({output}));

    steps = std::move(steps_);
    for (Step& step : steps) place_parts(step);
    flatten_nesting();
    write_outputs_in_place();
    for (size_t i = 0; i < links_.size(); ++i) inherit_storage(i);
    find_lifetimes(steps);
    return std::move(plan_);
  }

 private:
  /// How a slot lies inside another.
  struct Link {
    size_t parent = kNone;
    size_t offset = 0;
    bool channel_range = false;  ///< It has its parent's pixel stride.
    bool partial = false;        ///< It, or something that it lies inside, is a range of channels.
    bool dense = false;          ///< Something relies on its pixels being adjacent.
  };

  size_t& slot_of(ValueId value, Layout layout) {
    return slot_of_[index_of(value)][static_cast<size_t>(layout)];
  }

  size_t add_slot(ValueId value, Layout layout) {
    Slot& slot = plan_.slots.emplace_back();
    slot.pixels = links_.size();
    links_.emplace_back();
    if (value == ValueId::None) {
      slot.storage = Slot::Storage::Absent;
      return links_.size() - 1;
    }
    slot.value = value;
    slot.type = graph_[value].type;
    return slot_of(value, layout) = links_.size() - 1;
  }

  void alias(size_t slot, size_t source) {
    links_[slot].parent = source;
    links_[slot].dense = links_[source].dense = true;
  }

  /// The slot that holds an input, made by a conversion if it exists only in the other layout.
  size_t read(const Operand& operand) {
    if (operand.value == ValueId::None) return add_slot(operand.value, operand.layout);
    size_t slot = slot_of(operand.value, operand.layout);
    if (slot == kNone) {
      slot = add_slot(operand.value, operand.layout);
      const Layout other = operand.layout == Layout::Plain ? Layout::ChannelsLast : Layout::Plain;
      if (const Tensor* constant = graph_.constant(operand.value)) {
        plan_.slots[slot].storage = Slot::Storage::Constant;
        plan_.slots[slot].index = plan_.constants.size();
        plan_.constants.push_back(in_layout(*constant, operand.layout));
      } else if (shapes_.share(operand.value)) {
        plan_.slots[slot].storage = Slot::Storage::ShapeValue;
        plan_.slots[slot].index = plan_.shape_values.size();
        plan_.shape_values.push_back(operand);
      } else if (guards_.ask([value = operand.value](const ShapeTable& now) {
                   return layouts_coincide(now[value]);
                 })) {
        alias(slot, slot_of(operand.value, other));
      } else {
        convert(operand, slot_of(operand.value, other), slot);
      }
    }
    links_[slot].dense |= !operand.strided;
    return slot;
  }

  void convert(const Operand& wanted, size_t from, size_t to) {
    Step& step = steps_.emplace_back();
    step.claim = claim_layout_conversion(wanted.value, wanted.layout);
    step.info.name = graph_[wanted.value].name;
    step.info.provider = "reference";
    step.info.kernel = step.claim.kernel_name;

    step.input_slots = {from};
    step.output_slots = {to};
  }

  void bind(Step step) {
    for (const Operand& input : step.claim.inputs) step.input_slots.push_back(read(input));
    for (const Operand& output : step.claim.outputs) {
      const size_t slot = add_slot(output.value, output.layout);
      links_[slot].dense = !output.strided;
      step.output_slots.push_back(slot);
      if (step.kind != Step::Kind::Kernel && output.value != ValueId::None) {
        plan_.slots[slot].storage = Slot::Storage::Dynamic;
        plan_.slots[slot].index = plan_.dynamic_tensors++;
      }
    }
    if (step.kind == Step::Kind::Kernel && !step.claim.bind) {
      alias(step.output_slots[0], step.input_slots[0]);
    }
    steps_.push_back(std::move(step));
  }

  /// Puts the parts of a Concat or Split inside the whole where it can. A step left with nothing
  /// to copy loses its kernel, and stays only to be reported.
  void place_parts(Step& step) {
    const bool concat = !step.claim.input_channel_starts.empty();
    const auto& starts =
        concat ? step.claim.input_channel_starts : step.claim.output_channel_starts;
    if (starts.empty()) return;
    const size_t whole = concat ? step.output_slots[0] : step.input_slots[0];
    const auto& parts = concat ? step.input_slots : step.output_slots;
    bool all_placed = starts.size() == parts.size();
    for (size_t i = 0; i < starts.size(); ++i) {
      Link& link = links_[parts[i]];
      const Slot& part = plan_.slots[parts[i]];
      if (starts[i] < 0 || link.dense || link.parent != kNone ||
          part.storage != Slot::Storage::Arena) {
        all_placed = false;
        continue;
      }
      link = {whole, starts[i] * element_size(part.type), true, true, false};
    }
    if (all_placed) {
      step.claim.bind = nullptr;
      step.info.kernel = "in_place";
    }
  }

  /// Points every link straight at the outermost slot.
  void flatten_nesting() {
    std::vector<bool> flat(links_.size());
    std::vector<size_t> chain;
    for (size_t start = 0; start < links_.size(); ++start) {
      for (size_t slot = start; !flat[slot] && links_[slot].parent != kNone;
           slot = links_[slot].parent) {
        chain.push_back(slot);
      }
      for (; !chain.empty(); chain.pop_back()) {
        Link& link = links_[chain.back()];
        if (link.channel_range) {
          plan_.slots[chain.back()].pixels = plan_.slots[link.parent].pixels;
        }
        link.partial |= links_[link.parent].partial;
        link.offset += links_[link.parent].offset;
        link.parent = root(link.parent);
        flat[chain.back()] = true;
      }
    }
  }

  size_t root(size_t slot) const {
    return links_[slot].parent == kNone ? slot : links_[slot].parent;
  }

  void write_outputs_in_place() {
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      Slot& whole = plan_.slots[root(plan_.outputs[i])];
      if (whole.storage == Slot::Storage::Arena && !links_[plan_.outputs[i]].partial) {
        whole.storage = Slot::Storage::Output;
        whole.index = i;
      }
    }
  }

  void inherit_storage(size_t index) {
    Slot& slot = plan_.slots[index];
    slot.whole = root(index);
    slot.storage = plan_.slots[slot.whole].storage;
    slot.index = plan_.slots[slot.whole].index;
    slot.offset = links_[index].offset;
  }

  void find_lifetimes(const std::vector<Step>& steps) {
    std::vector<Lifetime> lifetimes(links_.size(), {kNone});
    const auto touch = [&](size_t slot, size_t time) {
      Lifetime& lifetime = lifetimes[root(slot)];
      if (lifetime.block == kNone) lifetime = {root(slot), time};
      lifetime.last_use = time;
    };
    for (size_t time = 0; time < steps.size(); ++time) {
      for (const size_t slot : steps[time].input_slots) touch(slot, time);
      for (const size_t slot : steps[time].output_slots) touch(slot, time);
    }
    for (const size_t slot : plan_.outputs) touch(slot, steps.size());

    plan_.updated_inputs.assign(plan_.outputs.size(), MemoryPlan::kNoInput);
    for (size_t time = 0; time < steps.size(); ++time) {
      const Step& step = steps[time];
      if (!step.claim.updates_input) continue;
      const Slot& from = plan_.slots[step.input_slots[0]];
      const Slot& to = plan_.slots[step.output_slots[0]];
      const auto is_from = [&](size_t slot) { return root(slot) == from.whole; };
      if (from.storage == Slot::Storage::Input && to.storage == Slot::Storage::Output &&
          lifetimes[from.whole].last_use == time &&
          std::ranges::count_if(step.input_slots, is_from) == 1) {
        plan_.updated_inputs[to.index] = from.index;
      }
    }

    std::erase_if(lifetimes, [&](const Lifetime& lifetime) {
      return lifetime.block == kNone || plan_.slots[lifetime.block].storage != Slot::Storage::Arena;
    });
    plan_.arena = ArenaLayout(lifetimes);
  }

  const Graph& graph_;
  const ShapeTable& shapes_;
  ShapeGuards& guards_;
  std::vector<std::array<size_t, 2>> slot_of_;  ///< By value, then layout.
  std::vector<Link> links_;                     ///< By slot.
  std::vector<Step> steps_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const Graph& graph, const ShapeTable& shapes, ShapeGuards& guards,
                       std::vector<Step>& steps) {
  return MemoryPlanner(graph, shapes, guards).run(steps);
}

}  // namespace octet
