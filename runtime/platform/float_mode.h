#pragma once

#include <cstdint>

namespace octet {

/// Puts this thread in the floating-point mode that kernels assume, and restores the former one:
/// round to nearest even, no traps, and denormals flushed, since they cost a hundred cycles each.
class KernelFloatMode {
 public:
  KernelFloatMode();
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode();

 private:
  uint64_t saved_;
};

}  // namespace octet
