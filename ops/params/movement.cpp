#include "ops/params/movement.h"

#include <algorithm>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {

Shape transpose_permutation(const Node& node, size_t rank) {
  Shape permutation = node.attributes.integers("perm");
  if (permutation.empty()) {
    for (size_t axis = rank; axis-- > 0;) permutation.push_back(static_cast<int64_t>(axis));
  }
  if (axis_mask(permutation, rank) + 1 != 1U << rank) {
    invalid("attribute 'perm' has {} axes, but the input has {}", permutation.size(), rank);
  }
  for (int64_t& axis : permutation) axis = static_cast<int64_t>(checked_axis(axis, rank));
  return permutation;
}

SliceRanges slice_ranges(const Node& node, const Shape& input, const Tensor* starts,
                         const Tensor* ends, const Tensor* axes, const Tensor* steps) {
  if (!(starts && ends) && !node.attributes.has("starts")) invalid("starts or ends are missing");
  const Shape firsts = integer_list(node, "starts", starts);
  const Shape limits = integer_list(node, "ends", ends);
  const Shape strides = steps ? integer_list(*steps) : filled_shape(firsts.size(), 1);
  Shape sliced = integer_list(node, "axes", axes);
  if (sliced.empty()) {
    for (int64_t axis = 0; axis < std::ssize(firsts); ++axis) sliced.push_back(axis);
  }
  if (limits.size() != firsts.size() || strides.size() != firsts.size() ||
      sliced.size() != firsts.size()) {
    invalid("starts, ends, axes and steps differ in length");
  }
  axis_mask(sliced, input.size());

  SliceRanges ranges{filled_shape(input.size(), 0), filled_shape(input.size(), 1), input};
  for (size_t i = 0; i < sliced.size(); ++i) {
    const size_t axis = checked_axis(sliced[i], input.size());
    const int64_t size = input[axis];
    if (strides[i] == 0) invalid("the step along axis {} is zero", axis);
    if (size == 0) continue;
    const int64_t step = std::clamp(strides[i], -size, size);
    const int64_t last = step > 0 ? size : size - 1;
    const auto bound = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, last);
    };
    const int64_t start = bound(firsts[i], 0);
    const int64_t span = step > 0 ? bound(limits[i], 0) - start : start - bound(limits[i], -1);
    ranges.starts[axis] = start;
    ranges.steps[axis] = step;
    ranges.output[axis] = span > 0 ? ceil_divide(span, std::abs(step)) : 0;
  }
  return ranges;
}

int64_t kept_length(const Padding& padding, const Shape& input, size_t axis) {
  return checked_add(input[axis] + std::min<int64_t>(padding.begin[axis], 0),
                     std::min<int64_t>(padding.end[axis], 0));
}

Padding padding_of(const Node& node, const Shape& input, const Tensor* pads, const Tensor* axes) {
  if (pads && pads->type() != DataType::Int64) invalid("the pads must be int64");
  const std::span<const int64_t> amounts =
      pads ? pads->values<int64_t>() : node.attributes.integers("pads");
  const size_t rank = input.size();
  Shape padded = axes ? integer_list(*axes) : Shape();
  for (size_t axis = 0; !axes && axis < rank; ++axis) padded.push_back(static_cast<int64_t>(axis));
  axis_mask(padded, rank);
  if (amounts.size() != 2 * padded.size()) {
    invalid("{} axes need {} pads, but there are {}", padded.size(), 2 * padded.size(),
            amounts.size());
  }
  const size_t mode = choice(node, "mode", {"constant", "reflect", "edge", "wrap"});
  Padding padding{static_cast<PadMode>(mode), filled_shape(rank, 0), filled_shape(rank, 0), input};
  for (size_t i = 0; i < padded.size(); ++i) {
    const size_t axis = checked_axis(padded[i], rank);
    padding.begin[axis] = amounts[i];
    padding.end[axis] = amounts[padded.size() + i];
    const int64_t length = checked_add(checked_add(input[axis], amounts[i]), padding.end[axis]);
    const bool has_source = kept_length(padding, input, axis) > 0;
    if (length < 0 || (length > 0 && !has_source && padding.mode != PadMode::Constant)) {
      invalid("axis {} of {} is too short for the pads {} and {}", axis, to_string(input),
              padding.begin[axis], padding.end[axis]);
    }
    padding.output[axis] = length;
  }
  return padding;
}

}  // namespace octet
