#include "session/workspaces.h"

#include <algorithm>

#include "runtime/platform/fork_safe_lock.h"

namespace octet {
namespace {

// Touching pages anew costs a few percent of the run that needs them, so arenas shrink readily.
constexpr size_t kWorthShrinking = 8 << 20;
constexpr size_t kOversize = 4;
constexpr int kPatience = 3;

}  // namespace

Workspaces::Lease::Lease(Workspaces& owner, size_t bytes) : owner_(owner) {
  // On neither list while it grows, since paying for that may call `reclaim`.
  std::list<Entry> taken;
  {
    const ForkSafeLock lock(owner.mutex_);
    if (!owner.idle_.empty()) taken.splice(taken.end(), owner.idle_, owner.idle_.begin());
  }
  if (taken.empty()) taken.emplace_back();
  entry_ = taken.begin();
  entry_->workspace.arena = entry_->arena.reserve(bytes);
  entry_->in_use = bytes;
  entry_->recent = std::max(entry_->recent, bytes);
  const ForkSafeLock lock(owner.mutex_);
  owner.busy_.splice(owner.busy_.end(), taken);
}

Workspaces::Lease::~Lease() {
  entry_->workspace.dynamic.clear();
  const ForkSafeLock lock(owner_.mutex_);
  entry_->in_use = 0;
  owner_.idle_.splice(owner_.idle_.begin(), owner_.busy_, entry_);
}

void Workspaces::reclaim() {
  const ForkSafeLock lock(mutex_);
  idle_.clear();
  for (Entry& entry : busy_) entry.arena.shrink_to(entry.in_use);
}

std::optional<size_t> Workspaces::age() {
  std::optional<size_t> outgrown;
  const ForkSafeLock lock(mutex_);
  for (Entry& entry : idle_) {
    const size_t fitting = std::max(kWorthShrinking, kOversize * entry.recent);
    const bool too_large = entry.arena.size() > fitting;
    if (too_large && ++entry.runs_too_large < kPatience) continue;
    if (too_large) {
      entry.arena.shrink_to(entry.recent);
      outgrown = std::max(outgrown.value_or(0), fitting);
    }
    entry.recent = 0;
    entry.runs_too_large = 0;
  }
  return outgrown;
}

}  // namespace octet
