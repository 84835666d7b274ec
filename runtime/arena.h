#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/memory_budget.h"

namespace octet {

/// A block of memory is needed from step `first_use` to step `last_use`, both included.
struct Lifetime {
  size_t block = 0;
  size_t first_use = 0;
  size_t last_use = 0;
};

/// Places blocks so that those alive together never overlap. The order of events does not depend on
/// the sizes, so it is found once.
class ArenaLayout {
 public:
  explicit ArenaLayout(std::span<const Lifetime> lifetimes = {});

  /// Writes each block's offset, a multiple of 64, and returns the bytes needed. Low addresses are
  /// reused first, which keeps the working set in cache.
  size_t place(std::span<const size_t> bytes, std::span<size_t> offsets) const;

 private:
  /// Even times take a block and odd ones give it back, so a step's outputs never reuse its inputs.
  std::vector<std::pair<size_t, size_t>> events_;
};

/// The memory of one run: uninitialized, 64-byte aligned, and kept for the next run. The budget in
/// force pays for as much of it as may have been touched.
class Arena {
 public:
  /// At least `bytes`. The contents are lost when it has to grow.
  std::byte* reserve(size_t bytes);
  /// Gives the system back all but the first `bytes`, which may be in use meanwhile.
  void shrink_to(size_t bytes);
  size_t size() const { return charge_ ? charge_->bytes() : 0; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  std::optional<MemoryCharge> charge_;
};

}  // namespace octet
