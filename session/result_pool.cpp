#include "session/result_pool.h"

#include <algorithm>
#include <utility>

#include "runtime/aligned.h"
#include "runtime/memory_budget.h"
#include "runtime/platform/fork_safe_lock.h"

namespace octet {
namespace {

/// The allocator reuses smaller blocks well enough.
constexpr size_t kLeastBytes = 16 << 10;
/// Bounds the time that finding a block takes.
constexpr size_t kMostBlocks = 512;

}  // namespace

struct ResultPool::Loan {
  Loan(std::weak_ptr<ResultPool> lender, Block lent)
      : pool(std::move(lender)), block(std::move(lent)) {}
  ~Loan() {
    if (const auto alive = pool.lock()) alive->give_back(std::move(block));
  }

  std::weak_ptr<ResultPool> pool;
  Block block;
};

Tensor ResultPool::allocate(DataType type, const Shape& shape) {
  const size_t bytes = shape.elements() * element_size(type);
  if (bytes < kLeastBytes) {
    const BudgetScope unbudgeted;
    return {type, shape};
  }
  auto loan = std::make_shared<Loan>(weak_from_this(), take(bytes + kAlignment));
  void* data = loan->block.memory.get();
  size_t room = loan->block.bytes;
  std::align(kAlignment, bytes, data, room);
  return Tensor::view(type, shape, data, std::move(loan));
}

ResultPool::Block ResultPool::take(size_t bytes) {
  {
    const ForkSafeLock lock(mutex_);
    lent_now_ += bytes;
    const auto fits = [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= bytes + bytes / 2;
    };
    if (const auto found = std::ranges::find_if(idle_, fits); found != idle_.end()) {
      std::swap(*found, idle_.back());
      Block block = std::move(idle_.back());
      idle_.pop_back();
      idle_bytes_ -= block.bytes;
      return block;
    }
    // Those that have been outgrown make room first.
    idle_bytes_ = 0;
    std::erase_if(
        idle_, [&](const Block& block) { return block.bytes < bytes && block.bytes >= bytes / 2; });
    for (const Block& block : idle_) idle_bytes_ += block.bytes;
  }
  // The pages of the margin cost nothing until a longer result touches them.
  const size_t room = bytes + bytes / 4;
  return {std::make_unique_for_overwrite<std::byte[]>(room), room};
}

void ResultPool::give_back(Block block) {
  const ForkSafeLock lock(mutex_);
  // A caller that frees the results of many runs at once gets one run's worth kept.
  const size_t wanted = std::min(2 * std::max(lent_now_, lent_last_), most_bytes_);
  if (idle_bytes_ + block.bytes > wanted || idle_.size() == idle_.capacity()) return;
  idle_bytes_ += block.bytes;
  block.idle_runs = 0;
  idle_.push_back(std::move(block));
}

void ResultPool::age() {
  const ForkSafeLock lock(mutex_);
  // Here, since `give_back` runs in a destructor and must not fail.
  if (lent_now_ > 0) idle_.reserve(kMostBlocks);
  lent_last_ = std::exchange(lent_now_, 0);
  for (Block& block : idle_) idle_bytes_ -= ++block.idle_runs == 2 ? block.bytes : 0;
  std::erase_if(idle_, [](const Block& block) { return block.idle_runs == 2; });
}

void ResultPool::clear() {
  const ForkSafeLock lock(mutex_);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace octet
