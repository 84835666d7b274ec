#pragma once

#include <span>

#include "runtime/graph/graph.h"

namespace octet {

/// The iterations that one run has left under `Limits::max_loop_iterations`.
class LoopLimit {
 public:
  explicit LoopLimit(int64_t limit) : limit_(limit), left_(limit) {}

  /// Throws if there is none left.
  void count_iteration();

  /// Throws at once for a Loop that, given these inputs, is sure to run out of them.
  void require_room(const Node& node, std::span<const Tensor> inputs) const;

 private:
  [[noreturn]] void refuse() const;

  int64_t limit_;
  int64_t left_;
};

}  // namespace octet
