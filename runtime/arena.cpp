#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <vector>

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
    const auto gap = std::find_if(gaps_.begin(), gaps_.end(),
                                  [&](const auto& entry) { return entry.second >= bytes; });
    if (gap == gaps_.end()) fail(ErrorCode::LimitExceeded, "the model's values are too large");
    const auto [offset, size] = *gap;
    gaps_.erase(gap);
    if (size > bytes) gaps_[offset + bytes] = size - bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
      bytes += after->second;
      gaps_.erase(after);
    }
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    if (const auto before = std::prev(gap); before->first + before->second == offset) {
      before->second += bytes;
      gaps_.erase(gap);
    }
  }

 private:
  std::map<size_t, size_t> gaps_ = {{0, kAddressSpace}};  ///< Sizes by offset.
};

}  // namespace

size_t assign_offsets(std::span<ArenaBlock> blocks) {
  // Even times take and odd ones give back, so a step's outputs never reuse its inputs.
  std::vector<std::pair<size_t, ArenaBlock*>> events;
  for (ArenaBlock& block : blocks) {
    if (block.bytes == 0) continue;
    events.emplace_back(2 * block.first_use, &block);
    events.emplace_back(2 * block.last_use + 1, &block);
  }
  std::sort(events.begin(), events.end());

  FreeList free;
  size_t total = 0;
  for (const auto& [time, block] : events) {
    const size_t bytes = round_up(static_cast<int64_t>(block->bytes), kAlignment);
    if (time % 2 == 0) {
      block->offset = free.take(bytes);
      total = std::max(total, block->offset + bytes);
    } else {
      free.give_back(block->offset, bytes);
    }
  }
  return total;
}

std::byte* Arena::reserve(size_t bytes) {
  if (!memory_ || bytes > bytes_) {
    memory_.reset();
    memory_ = allocate_pages(bytes);
    bytes_ = bytes;
  }
  return memory_.get();
}

}  // namespace octet
