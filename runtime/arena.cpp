#include "runtime/arena.h"

#include <algorithm>
#include <utility>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/platform/huge_pages.h"

namespace octet {
namespace {

constexpr size_t kAddressSpace = size_t{1} << 62;

/// First-fit allocation in an address space that is never touched.
class FreeList {
 public:
  size_t take(size_t bytes) {
    const auto gap =
        std::ranges::find_if(gaps_, [&](const Gap& g) { return g.end - g.begin >= bytes; });
    if (gap == gaps_.end()) fail(ErrorCode::LimitExceeded, "the model's values are too large");
    const size_t offset = std::exchange(gap->begin, gap->begin + bytes);
    if (gap->begin == gap->end) gaps_.erase(gap);
    return offset;
  }

  void give_back(size_t begin, size_t end) {
    auto gap = std::ranges::partition_point(gaps_, [&](const Gap& g) { return g.end < begin; });
    if (gap == gaps_.end() || gap->begin > end) {
      gaps_.insert(gap, {begin, end});
    } else if (gap->begin == end) {
      gap->begin = begin;
    } else if (const auto next = gap + 1; next != gaps_.end() && next->begin == end) {
      gap->end = next->end;
      gaps_.erase(next);
    } else {
      gap->end = end;
    }
  }

 private:
  struct Gap {
    size_t begin;
    size_t end;
  };
  std::vector<Gap> gaps_ = {{0, kAddressSpace}};  ///< In order, and never adjacent.
};

}  // namespace

ArenaLayout::ArenaLayout(std::span<const Lifetime> lifetimes) {
  for (const Lifetime& lifetime : lifetimes) {
    events_.emplace_back(2 * lifetime.first_use, lifetime.block);
    events_.emplace_back(2 * lifetime.last_use + 1, lifetime.block);
  }
  std::sort(events_.begin(), events_.end());
}

size_t ArenaLayout::place(std::span<const size_t> bytes, std::span<size_t> offsets) const {
  FreeList free;
  size_t total = 0;
  for (const auto& [time, block] : events_) {
    const size_t size = round_up(static_cast<int64_t>(bytes[block]), kAlignment);
    if (size == 0) {
      offsets[block] = 0;
    } else if (time % 2 == 0) {
      offsets[block] = free.take(size);
      total = std::max(total, offsets[block] + size);
    } else {
      free.give_back(offsets[block], offsets[block] + size);
    }
  }
  return total;
}

std::byte* Arena::reserve(size_t bytes) {
  if (memory_ && bytes <= size()) return memory_.get();
  charge_.reset();
  // Pages are free until they are touched, so an arena that grows once leaves room to grow again.
  const size_t capacity = memory_ ? bytes + bytes / 2 : bytes;
  std::shared_ptr<std::byte> memory = bytes <= capacity_ ? std::move(memory_) : nullptr;
  memory_.reset();
  charge_.emplace(bytes);
  if (!memory) {
    memory = allocate_pages(capacity);
    capacity_ = capacity;
  }
  memory_ = std::move(memory);
  return memory_.get();
}

void Arena::shrink_to(size_t bytes) {
  if (!memory_ || bytes >= size()) return;
  release_pages(memory_.get() + bytes, static_cast<int64_t>(capacity_ - bytes));
  charge_->shrink_to(bytes);
}

}  // namespace octet
