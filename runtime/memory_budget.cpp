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

BudgetScope::BudgetScope(const std::shared_ptr<MemoryBudget>& budget)
    : outer_(std::exchange(budget_in_force, &budget)) {}

BudgetScope::BudgetScope() : outer_(std::exchange(budget_in_force, nullptr)) {}

BudgetScope::~BudgetScope() { budget_in_force = outer_; }

MemoryCharge::MemoryCharge(size_t bytes) : bytes_(bytes) {
  if (budget_in_force == nullptr) return;
  MemoryBudget& budget = **budget_in_force;
  size_t used = budget.used_.load(std::memory_order_relaxed);
  do {
    if (bytes > budget.limit_ - used) {
      fail(ErrorCode::LimitExceeded,
           "{} bytes are needed on top of the {} in use, but the limit is {} (max_memory)", bytes,
           used, budget.limit_);
    }
  } while (!budget.used_.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed));
  budget_ = *budget_in_force;
}

MemoryCharge::~MemoryCharge() {
  if (budget_) budget_->used_.fetch_sub(bytes_, std::memory_order_relaxed);
}

}  // namespace octet
