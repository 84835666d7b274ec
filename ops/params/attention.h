#pragma once

#include "ops/common/checks.h"

namespace octet {

/// How far before and after its own position a query of Attention sees; -1 is no limit.
struct AttentionWindow {
  int64_t left;
  int64_t right;

  bool is_limited() const { return left >= 0 || right >= 0; }
  /// `distance` is the key's position less the query's.
  bool covers(int64_t distance) const {
    return (left < 0 || distance >= -left) && (right < 0 || distance <= right);
  }
};

inline AttentionWindow attention_window(const Node& node) {
  const AttentionWindow window{node.attributes.integer("left_window_size", -1),
                               node.attributes.integer("right_window_size", -1)};
  if (window.left < -1 || window.right < -1) invalid("a window's size must be at least -1");
  return window;
}

}  // namespace octet
