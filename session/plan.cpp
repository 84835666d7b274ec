#include "session/plan.h"

#include <algorithm>
#include <map>

#include "providers/movement/layout_conversion.h"
#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/sanitizer.h"

namespace octet {
namespace {

size_t aligned(size_t bytes) {
  return round_up(static_cast<int64_t>(bytes + kRedZoneBytes), 2 * kAlignment);
}

size_t byte_size(const TensorInfo& info) { return info.shape.elements() * element_size(info.type); }

}  // namespace

Plan::Plan(std::span<const TensorInfo> inputs, std::shared_ptr<Matching> matching,
           const ShapeTable& shapes)
    : matching_(matching) {
  remember(inputs);
  place_slots(shapes);
  // First without scratch, since kernels build tables in proportion to the shapes.
  require_room(shapes);
  // Twins share their elements, and so one conversion.
  std::map<const Tensor*, std::shared_ptr<const Tensor>> converted;
  for (const Operand& operand : matching->memory.shape_values) {
    std::shared_ptr<const Tensor> value = shapes.share(operand.value);
    if (operand.layout != Layout::Plain) {
      std::shared_ptr<const Tensor>& copy = converted[value.get()];
      if (!copy) copy = std::make_shared<const Tensor>(in_layout(*value, operand.layout));
      value = copy;
    }
    shape_values_.push_back(std::move(value));
  }
  kernels_ = matching->bind(shapes);
  for (const auto& kernel : kernels_) {
    if (!kernel) continue;
    shared_scratch_ = std::max(shared_scratch_, aligned(kernel->needs.shared_scratch));
    thread_scratch_ = std::max(thread_scratch_, aligned(kernel->needs.thread_scratch));
  }
  require_room(shapes);
}

Plan::Plan(std::span<const TensorInfo> inputs, std::shared_ptr<const Plan> item)
    : item_(std::move(item)) {
  remember(inputs);
}

void Plan::remember(std::span<const TensorInfo> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs_.insert(inputs_.end(),
                   {static_cast<int64_t>(inputs[i].type), std::ssize(inputs[i].shape)});
    inputs_.insert(inputs_.end(), inputs[i].shape.begin(), inputs[i].shape.end());
    if (inputs[i].data) known_inputs_.emplace_back(i, inputs[i].data->clone());
  }
}

bool Plan::fits(std::span<const Tensor> inputs) const {
  auto planned = inputs_.begin();
  for (const Tensor& input : inputs) {
    const Shape& shape = input.shape();
    if (planned == inputs_.end() || planned[0] != static_cast<int64_t>(input.type()) ||
        planned[1] != std::ssize(shape) || !std::equal(shape.begin(), shape.end(), planned + 2)) {
      return false;
    }
    planned += 2 + std::ssize(shape);
  }
  const auto is_same = [&](const auto& known) {
    return identical(known.second, inputs[known.first]);
  };
  return planned == inputs_.end() && std::ranges::all_of(known_inputs_, is_same);
}

void Plan::place_slots(const ShapeTable& shapes) {
  const std::vector<Slot>& slots = matching_->memory.slots;
  const size_t limit = matching_->environment.options.limits.max_memory;
  std::vector<size_t> bytes(slots.size());
  std::vector<size_t> offsets(slots.size());
  sizes_.reserve(4 * slots.size());
  ends_of_shapes_.reserve(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const Slot& slot = slots[i];
    const TensorInfo& info = shapes.info(slot.value);
    sizes_.insert(sizes_.end(), info.shape.begin(), info.shape.end());
    ends_of_shapes_.push_back(static_cast<uint32_t>(sizes_.size()));
    if (slot.whole != i ||
        (slot.storage != Slot::Storage::Arena && slot.storage != Slot::Storage::Output))
      continue;
    bytes[i] = byte_size(info) + kRedZoneBytes;
    if (byte_size(info) <= limit) continue;
    const Graph& graph = matching_->graph;
    const NodeId producer = Uses(graph).producer(slot.value);
    fail(
        ErrorCode::LimitExceeded,
        "{}: its {} output needs {} bytes, more than the limit of {} (max_memory)",
        producer == NodeId::None ? graph[slot.value].name : octet::describe(graph, graph[producer]),
        to_string(info.shape), byte_size(info), limit);
  }
  value_bytes_ = matching_->memory.arena.place(bytes, offsets);
  places_.reserve(slots.size());
  for (const Slot& slot : slots) {
    const Shape& pixels = shapes[slots[slot.pixels].value];
    places_.push_back({offsets[slot.whole] + slot.offset, pixels.size() > 1 ? pixels[1] : 1});
  }
}

void Plan::require_room(const ShapeTable& shapes) const {
  const MemoryPlan& memory = matching_->memory;
  const size_t limit = matching_->environment.options.limits.max_memory;
  size_t bytes = working_bytes();
  for (const size_t output : memory.outputs) {
    if (bytes > limit) break;  // Before the sum can overflow.
    bytes += byte_size(shapes.info(memory.slots[output].value));
  }
  if (bytes > limit) {
    fail(ErrorCode::LimitExceeded,
         "a run needs at least {} bytes, more than the limit of {} (max_memory)", bytes, limit);
  }
}

Shape Plan::shape(size_t slot) const {
  const size_t begin = slot == 0 ? 0 : ends_of_shapes_[slot - 1];
  return std::span(sizes_).subspan(begin, ends_of_shapes_[slot] - begin);
}

size_t Plan::working_bytes() const {
  if (item_) return item_->working_bytes();
  return value_bytes_ + shared_scratch_ + thread_scratch_ * matching_->threads();
}

StepInfo Plan::describe(size_t index) const {
  const Step& step = matching_->steps[index];
  StepInfo info = step.info;
  if (const Kernel* bound = kernel(index)) {
    if (std::string name = bound->name(); !name.empty()) info.kernel = std::move(name);
    info.multiply_adds = bound->needs.multiply_adds;
  }
  if (!step.output_slots.empty() &&
      matching_->memory.slots[step.output_slots[0]].type != DataType::Undefined) {
    info.output_shape = shape(step.output_slots[0]);
  }
  return info;
}

}  // namespace octet
