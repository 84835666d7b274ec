#pragma once

#include <cstddef>
#include <cstdint>

namespace octet {

/// Bounds on what a model may ask for. Work past one is refused with `LimitExceeded`.
struct Limits {
  /// Bytes for a session's weights and the values of all its runs in progress. 0 takes 16 GiB, or
  /// three quarters of the memory that the machine and the process's cgroup allow if that is less.
  size_t max_memory = 0;
  /// Subgraphs and function calls inside one another.
  int max_nesting = 30;
  /// Iterations of all the Loop and Scan nodes of one run together.
  int64_t max_loop_iterations = 500'000;
};

}  // namespace octet
