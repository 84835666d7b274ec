#include "ops/params/reduction.h"

#include "ops/common/checks.h"

namespace octet {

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
