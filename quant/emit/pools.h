#pragma once

// ONNX Runtime's QLinearAveragePool means less than AveragePool does.

#include <algorithm>

#include "runtime/graph/graph.h"

namespace octet::quant {

inline bool all_are(const Node& node, std::string_view list, int64_t value) {
  return std::ranges::all_of(node.attributes.integers(list), [&](int64_t x) { return x == value; });
}

/// QLinearAveragePool has no dilations. And where it counts the padding, it also counts the part of
/// a window that `ceil_mode` takes beyond that.
inline bool has_qlinear_form(const Node& pool) {
  return all_are(pool, "dilations", 1) &&
         (pool.attributes.integer("ceil_mode", 0) == 0 || all_are(pool, "strides", 1) ||
          pool.attributes.integer("count_include_pad", 0) == 0);
}

/// Drops the attributes of an AveragePool that change nothing, but would stand in the way.
inline void trim_average_pool(Node& pool) {
  if (all_are(pool, "dilations", 1)) pool.attributes.erase("dilations");
  if (all_are(pool, "pads", 0) && !pool.attributes.text("auto_pad", "").starts_with("SAME"))
    pool.attributes.erase("count_include_pad");
}

}  // namespace octet::quant
