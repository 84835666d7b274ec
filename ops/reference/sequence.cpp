// Sequences and optionals. Each travels as one tensor, so the rest of the engine need not know
// them.
//
// A sequence is a list of words: for each item its type, its rank, its dimensions, and its elements
// padded to a whole word. An optional is its value, or else a tensor that no model has a use for.

#include "ops/params/sequence.h"

#include <algorithm>
#include <cstring>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

constexpr DataType kWord = DataType::UInt64;
constexpr int64_t kWordBytes = sizeof(uint64_t);
constexpr Types kItemTypes = kNumbers | kBool;

int64_t words_for(DataType type, const Shape& shape) {
  return ceil_divide(checked_multiply(shape.elements(), static_cast<int64_t>(element_size(type))),
                     kWordBytes);
}

Tensor to_sequence(std::span<const Tensor> items) {
  int64_t count = 0;
  for (const Tensor& item : items) {
    count += 2 + std::ssize(item.shape()) + words_for(item.type(), item.shape());
  }
  Tensor sequence(kWord, {count});
  uint64_t* to = sequence.values<uint64_t>().data();
  for (const Tensor& item : items) {
    if (item.type() != items[0].type()) {
      invalid("a sequence of {} cannot hold {}", to_string(items[0].type()),
              to_string(item.type()));
    }
    *to++ = static_cast<uint64_t>(item.type());
    *to++ = item.shape().size();
    to = std::copy(item.shape().begin(), item.shape().end(), to);
    if (item.size() > 0) std::memcpy(to, item.data(), item.size_bytes());
    to += words_for(item.type(), item.shape());
  }
  return sequence;
}

/// Views of the items. A model can pass any tensor for a sequence, so every word is checked.
std::vector<Tensor> items_of(const Tensor& sequence) {
  const auto require = [](bool holds) {
    if (!holds) invalid("input 0 is not a sequence");
  };
  std::span<const uint64_t> words = sequence.values<uint64_t>();
  const auto take = [&](uint64_t count) {
    require(count <= words.size());
    return std::exchange(words, words.subspan(count)).first(count);
  };
  std::vector<Tensor> items;
  while (!words.empty()) {
    const auto header = take(2);
    require(header[0] <= static_cast<uint64_t>(DataType::BFloat16) && header[1] <= Shape::kMaxRank);
    const auto type = static_cast<DataType>(header[0]);
    require(contains(kItemTypes, type) && (items.empty() || type == items[0].type()));
    Shape shape;
    for (const uint64_t size : take(header[1])) shape.push_back(static_cast<int64_t>(size));
    const auto elements = take(words_for(type, shape));
    const auto is_truth = [](uint64_t word) { return (word & ~0x0101010101010101ULL) == 0; };
    require(type != DataType::Bool || std::ranges::all_of(elements, is_truth));
    items.push_back(Tensor::view(type, shape, elements.data()));
  }
  return items;
}

/// Input `i` as a position among `count` items; the last if it is omitted. With `one_more`, the
/// place after the last item is a position too.
int64_t position_of(const OpCall& call, size_t i, int64_t count, bool one_more = false) {
  const int64_t last = one_more ? count : count - 1;
  const int64_t position = call.has_input(i) ? Integers(call.inputs[i])[0] : last;
  if (position < -count || position > last) {
    fail(ErrorCode::InvalidArgument, "position {} is out of range for a sequence of {}", position,
         count);
  }
  return position < 0 ? position + count : position;
}

// The kernels that make or open a sequence assign their own output.

void require_one_output(const InferContext& c) {
  if (c.outputs.size() != 1) invalid("it must have one output");
}

void infer_reader(const InferContext& c) {
  require_one_output(c);
  if (c.input(0).type != kWord || c.input(0).shape.size() != 1)
    invalid("input 0 is not a sequence");
}

void infer_construct(const InferContext& c) {
  require_one_output(c);
  for (size_t i = 0; i < c.inputs.size(); ++i) typed_input(c, i, kItemTypes);
}

void run_construct(const OpCall& call) { call.outputs[0] = to_sequence(call.inputs); }

void infer_insert(const InferContext& c) {
  infer_reader(c);
  typed_input(c, 1, kItemTypes);
  if (c.has_input(2)) scalar_input(c, 2, kIndices);
}

void run_insert(const OpCall& call) {
  std::vector<Tensor> items = items_of(call.inputs[0]);
  items.insert(items.begin() + position_of(call, 2, std::ssize(items), true), call.inputs[1]);
  call.outputs[0] = to_sequence(items);
}

void infer_erase(const InferContext& c) {
  infer_reader(c);
  if (c.has_input(1)) scalar_input(c, 1, kIndices);
}

void run_erase(const OpCall& call) {
  std::vector<Tensor> items = items_of(call.inputs[0]);
  items.erase(items.begin() + position_of(call, 1, std::ssize(items)));
  call.outputs[0] = to_sequence(items);
}

void infer_at(const InferContext& c) {
  infer_reader(c);
  scalar_input(c, 1, kIndices);
}

void run_at(const OpCall& call) {
  const std::vector<Tensor> items = items_of(call.inputs[0]);
  call.outputs[0] = items[position_of(call, 1, std::ssize(items))].clone();
}

void infer_length(const InferContext& c) {
  infer_reader(c);
  c.set_output(0, DataType::Int64, {});
}

void run_length(const OpCall& call) {
  store<int64_t>(call.outputs[0], 0, std::ssize(items_of(call.inputs[0])));
}

void infer_split(const InferContext& c) {
  require_one_output(c);
  axis_attribute(c.node, typed_input(c, 0, kItemTypes).shape.size(), 0);
  if (!c.has_input(1)) return;
  typed_input(c, 1, kIndices);
  require_rank(c, 1, 0, 1);
}

void run_split(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const size_t axis = axis_attribute(call.node, x.shape().size(), 0);
  const AxisSplit whole(x.shape(), axis);
  const Tensor* split = elements_of(call, 1);
  const bool listed = split && !split->shape().empty();
  const int64_t step = split && !listed ? Integers(*split)[0] : 1;
  if (step < 1) invalid("cannot split into parts of {}", step);
  const int64_t count = listed ? count_of(*split) : ceil_divide(whole.length, step);
  // An empty tensor can have any number of parts, so their memory is asked of the budget.
  const Tensor charge(DataType::UInt8, {count, static_cast<int64_t>(sizeof(Tensor))});
  std::vector<Tensor> items;
  int64_t start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t left = whole.length - start;
    const int64_t length = listed ? Integers(*split)[i] : std::min(step, left);
    if (length < 0 || length > left) invalid("a part has {} of the {} that are left", length, left);
    Shape shape = sub_shape(x.shape(), 0, axis);
    if (!drops_split_axis(call.node, split)) shape.push_back(length);
    Tensor& item = items.emplace_back(x.type(), joined(shape, sub_shape(x.shape(), axis + 1)));
    const int64_t run = length * whole.inner;
    for (int64_t o = 0; item.size() > 0 && o < whole.outer; ++o) {
      copy_elements(x, (o * whole.length + start) * whole.inner, item, o * run, run);
    }
    start += length;
  }
  if (start != whole.length) invalid("the parts add up to {}, not {}", start, whole.length);
  call.outputs[0] = to_sequence(items);
}

void run_concat(const OpCall& call) {
  std::vector<Tensor> items = items_of(call.inputs[0]);
  if (items.empty()) fail(ErrorCode::InvalidArgument, "the sequence is empty");
  if (call.node.attributes.integer("new_axis", 0) != 0) {
    for (Tensor& item : items) {
      const Shape shape = item.shape();
      const size_t axis = axis_attribute(call.node, shape.size() + 1, std::nullopt);
      item = item.reshaped(joined(joined(sub_shape(shape, 0, axis), {1}), sub_shape(shape, axis)));
    }
  }
  const Node concat{"Concat", std::vector(items.size(), ValueId{0}), call.node.outputs,
                    call.node.attributes, call.node.opset};
  call.outputs[0] = evaluate(concat, items)[0];
}

constexpr DataType kNothingType = DataType::UInt4;
Shape nothing_shape() { return filled_shape(Shape::kMaxRank, 0); }
bool is_nothing(DataType type, const Shape& shape) {
  return type == DataType::Undefined || (type == kNothingType && shape == nothing_shape());
}

void infer_optional(const InferContext& c) {
  if (!c.has_input(0)) return c.set_output(0, kNothingType, nothing_shape());
  c.set_output(0, c.input(0).type, c.input(0).shape);
}

void infer_get_element(const InferContext& c) {
  const TensorInfo& x = c.input(0);
  if (is_nothing(x.type, x.shape)) fail(ErrorCode::InvalidArgument, "the optional is empty");
  c.set_output(0, x.type, x.shape);
}

void copy_value(const OpCall& call) {
  if (call.has_input(0)) convert_elements(call.inputs[0], call.outputs[0]);
}

void infer_has_element(const InferContext& c) { c.set_output(0, DataType::Bool, {}); }

void run_has_element(const OpCall& call) {
  const bool empty =
      call.inputs.empty() || is_nothing(call.inputs[0].type(), call.inputs[0].shape());
  fill_elements(call.outputs[0], empty ? 0 : 1);
}

constexpr OpDef kOps[] = {
    {"ConcatFromSequence", 11, infer_reader, run_concat, 1},
    {"Optional", 15, infer_optional, copy_value, 1},
    {"OptionalGetElement", 15, infer_get_element, copy_value, 1, Trait::View},
    {"OptionalHasElement", 15, infer_has_element, run_has_element, 1, Trait::ShapeOnly},
    {"SequenceAt", 11, infer_at, run_at, 2},
    {"SequenceConstruct", 11, infer_construct, run_construct, kVariadic},
    {"SequenceEmpty", 11, infer_construct, run_construct, 0},
    {"SequenceErase", 11, infer_erase, run_erase, 2},
    {"SequenceInsert", 11, infer_insert, run_insert, 3},
    {"SequenceLength", 11, infer_length, run_length, 1},
    {"SplitToSequence", 11, infer_split, run_split, 2},
};

}  // namespace

std::span<const OpDef> sequence_ops() { return kOps; }

}  // namespace octet
