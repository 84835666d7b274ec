#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace octet {

/// Memory needed from step `first_use` to step `last_use`, both included.
struct ArenaBlock {
  size_t bytes = 0;
  size_t first_use = 0;
  size_t last_use = 0;
  size_t offset = 0;  ///< Set by `assign_offsets`; a multiple of 64.
};

/// Places the blocks so that those alive together never overlap, and returns the bytes needed.
/// Low addresses are reused first, which keeps the working set in cache.
size_t assign_offsets(std::span<ArenaBlock> blocks);

/// The memory of one run: uninitialized, 64-byte aligned, and kept for the next run.
class Arena {
 public:
  /// At least `bytes`. The contents are lost when it has to grow.
  std::byte* reserve(size_t bytes);

 private:
  std::shared_ptr<std::byte> memory_;
  size_t bytes_ = 0;
};

}  // namespace octet
