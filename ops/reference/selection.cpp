// Operators that pick or reorder slices according to the data: Compress, Unique, ReverseSequence.

#include <algorithm>
#include <numeric>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// The input and the axis to select along. Without an `axis`, the input is flattened.
std::pair<Tensor, size_t> input_and_axis(const OpCall& call) {
  const Tensor& input = call.inputs[0];
  if (!call.node.attributes.has("axis")) return {input.reshaped({count_of(input)}), 0};
  return {input, axis_attribute(call.node, input.shape().size(), std::nullopt)};
}

Tensor select(const Tensor& input, size_t axis, const std::vector<int64_t>& picks) {
  const AxisSplit split(input.shape(), axis);
  Shape shape = input.shape();
  shape[axis] = std::ssize(picks);
  Tensor output(input.type(), shape);
  for (int64_t i = 0; i * split.inner < count_of(output); ++i) {
    const int64_t source = i / shape[axis] * split.length + picks[i % shape[axis]];
    copy_elements(input, source * split.inner, output, i * split.inner, split.inner);
  }
  return output;
}

void infer_compress(const InferContext& c) {
  c.input(0);
  typed_input(c, 1, kBool);
  require_rank(c, 1, 1, 1);
}

void run_compress(const OpCall& call) {
  const auto [input, axis] = input_and_axis(call);
  std::vector<int64_t> picks;
  for (int64_t i = 0; i < std::min(count_of(call.inputs[1]), input.shape()[axis]); ++i) {
    if (Integers(call.inputs[1])[i] != 0) picks.push_back(i);
  }
  call.outputs[0] = select(input, axis, picks);
}

void infer_unique(const InferContext& c) {
  const Shape& shape = c.input(0).shape;
  if (c.node.attributes.has("axis") && shape.elements() == 0 &&
      shape[axis_attribute(c.node, shape.size(), std::nullopt)] != 0) {
    invalid("the slices of {} are empty", to_string(shape));
  }
}

// The positions along the axis in the slices' lexical order, as groups of equals.
template <typename Wide>
std::vector<std::vector<int64_t>> group_slices(const Tensor& input, const AxisSplit& split) {
  const Reader<Wide> x(input);
  const auto less = [&](int64_t a, int64_t b) {
    for (int64_t line = 0; line < split.lines(); ++line) {
      const Wide first = x[split.line_start(line) + a * split.inner];
      const Wide second = x[split.line_start(line) + b * split.inner];
      if (const auto order = std::weak_order(first, second); order != 0) return order < 0;
    }
    return false;
  };
  std::vector<int64_t> order(split.length);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), less);
  std::vector<std::vector<int64_t>> groups;
  for (const int64_t i : order) {
    if (groups.empty() || less(groups.back().front(), i)) groups.emplace_back();
    groups.back().push_back(i);
  }
  return groups;
}

void run_unique(const OpCall& call) {
  const auto [input, axis] = input_and_axis(call);
  const AxisSplit split(input.shape(), axis);
  std::vector<std::vector<int64_t>> groups;
  with_wide_type(input.type(), [&, &data = input]<typename Wide>(Wide) {
    groups = group_slices<Wide>(data, split);
  });
  if (call.node.attributes.integer("sorted", 1) == 0) std::sort(groups.begin(), groups.end());
  std::vector<int64_t> firsts;
  std::vector<int64_t> inverse(split.length);
  std::vector<int64_t> counts;
  for (const std::vector<int64_t>& group : groups) {
    for (const int64_t i : group) inverse[i] = std::ssize(firsts);
    firsts.push_back(group.front());
    counts.push_back(std::ssize(group));
  }
  if (call.has_output(0)) call.outputs[0] = select(input, axis, firsts);
  size_t output = 1;
  for (const std::vector<int64_t>* list : {&firsts, &inverse, &counts}) {
    if (call.has_output(output)) call.outputs[output] = make_tensor({std::ssize(*list)}, *list);
    ++output;
  }
}

void infer_reverse_sequence(const InferContext& c) {
  require_rank(c, 0, 2);
  const int64_t batch = c.node.attributes.integer("batch_axis", 1);
  if ((batch != 0 && batch != 1) || c.node.attributes.integer("time_axis", 0) != 1 - batch) {
    invalid("batch_axis and time_axis must be 0 and 1, or 1 and 0");
  }
  shaped_input(c, 1, kIndices, {c.input(0).shape[batch]});
  c.set_output(0, c.input(0).type, c.input(0).shape);
}

void run_reverse_sequence(const OpCall& call) {
  const Tensor& input = call.inputs[0];
  const Shape leading = sub_shape(input.shape(), 0, 2);
  const int64_t inner = sub_shape(input.shape(), 2).elements();
  const int64_t time = call.node.attributes.integer("time_axis", 0);
  for (int64_t i = 0; i < leading.elements(); ++i) {
    Shape source = {i / leading[1], i % leading[1]};
    const int64_t length = Integers(call.inputs[1])[source[1 - time]];
    if (length < 0 || length > leading[time]) {
      fail(ErrorCode::InvalidArgument, "a sequence length is {}, but there are {} steps", length,
           leading[time]);
    }
    if (source[time] < length) source[time] = length - 1 - source[time];
    copy_elements(input, (source[0] * leading[1] + source[1]) * inner, call.outputs[0], i * inner,
                  inner);
  }
}

constexpr OpDef kOps[] = {
    {"Compress", 9, infer_compress, run_compress, 2, Trait::MovesData},
    {"ReverseSequence", 10, infer_reverse_sequence, run_reverse_sequence, 2, Trait::MovesData},
    {"Unique", 11, infer_unique, run_unique, 1, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> selection_ops() { return kOps; }

}  // namespace octet
