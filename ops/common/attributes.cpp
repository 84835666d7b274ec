#include "ops/common/attributes.h"

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

// Small enough that the product of two cannot overflow.
constexpr int64_t kLargest = int64_t{1} << 31;

int64_t bounded(std::string_view name, int64_t value, int64_t least) {
  if (value < least || value > kLargest) {
    invalid("{} holds {}, but must be from {} to {}", name, value, least, kLargest);
  }
  return value;
}

}  // namespace

size_t choice(const Node& node, std::string_view name,
              std::initializer_list<std::string_view> choices) {
  const std::string_view value = node.attributes.text(name, *choices.begin());
  const auto* found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return found - choices.begin();
  std::string list;
  for (const std::string_view known : choices) list.append(list.empty() ? "" : ", ").append(known);
  invalid("{} is '{}', but must be one of {}", name, value, list);
}

Shape listed_axes(const Node& node, size_t rank) {
  Shape axes = node.attributes.integers("axes");
  axis_mask(axes, rank);  // Throws if one is repeated.
  for (int64_t& axis : axes) axis = static_cast<int64_t>(checked_axis(axis, rank));
  if (axes.empty()) {
    for (size_t i = 0; i < rank; ++i) axes.push_back(static_cast<int64_t>(i));
  }
  return axes;
}

int64_t positive_attribute(const Node& node, std::string_view name,
                           std::optional<int64_t> fallback) {
  return bounded(name, node.attributes.integer(name, fallback), 1);
}

Shape bounded_list(const Node& node, std::string_view name, size_t count, int64_t least) {
  const auto values = node.attributes.integers(name);
  if (values.empty()) return filled_shape(count, least);
  if (values.size() != count) {
    invalid("{} has {} entries, but must have {}", name, values.size(), count);
  }
  for (const int64_t value : values) bounded(name, value, least);
  return values;
}

uint32_t reduced_axes(const Node& node, size_t rank, const Tensor* axes) {
  const uint32_t all = (1U << rank) - 1;
  if (node.op_type.starts_with("Global")) return all & ~3U;
  uint32_t mask = 0;
  // Unlike other operators' lists, these may repeat an axis.
  for (const int64_t axis : integer_list(node, "axes", axes))
    mask |= 1U << checked_axis(axis, rank);
  return mask != 0 || node.attributes.integer("noop_with_empty_axes", 0) != 0 ? mask : all;
}

}  // namespace octet
