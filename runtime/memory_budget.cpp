#include "runtime/memory_budget.h"

#include <algorithm>
#include <utility>

#include "runtime/fail.h"
#include "runtime/platform/resources.h"

namespace octet {
namespace {

thread_local const std::shared_ptr<MemoryBudget>* budget_in_force = nullptr;

size_t default_limit() {
  static const size_t limit = std::min(size_t{16} << 30, usable_memory() / 4 * 3);
  return limit;
}

}  // namespace

MemoryBudget::MemoryBudget(size_t limit) : limit_(limit > 0 ? limit : default_limit()) {}

bool MemoryBudget::try_take(size_t bytes) {
  size_t before = used();
  do {
    if (bytes > limit_ - before) return false;
  } while (!used_.compare_exchange_weak(before, before + bytes, std::memory_order_relaxed));
  return true;
}

BudgetScope::BudgetScope(const std::shared_ptr<MemoryBudget>& budget)
    : outer_(std::exchange(budget_in_force, &budget)) {}

BudgetScope::BudgetScope() : outer_(std::exchange(budget_in_force, nullptr)) {}

BudgetScope::~BudgetScope() { budget_in_force = outer_; }

MemoryCharge::MemoryCharge(size_t bytes) : bytes_(bytes) {
  if (budget_in_force == nullptr) return;
  MemoryBudget& budget = **budget_in_force;
  for (int attempt = 0; !budget.try_take(bytes); ++attempt) {
    if (attempt == 2 || !budget.reclaim_ || bytes > budget.limit_) {
      fail(ErrorCode::LimitExceeded,
           "{} bytes are needed on top of the {} in use, but the limit is {} (max_memory)", bytes,
           budget.used(), budget.limit_);
    }
    budget.reclaim_(attempt == 1);
  }
  budget_ = *budget_in_force;
}

MemoryCharge::~MemoryCharge() { shrink_to(0); }

void MemoryCharge::shrink_to(size_t bytes) {
  if (budget_) budget_->used_.fetch_sub(bytes_ - bytes, std::memory_order_relaxed);
  bytes_ = bytes;
}

}  // namespace octet
