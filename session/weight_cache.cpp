#include "session/weight_cache.h"

#include <fmt/core.h>

#include "runtime/platform/fork_safe_lock.h"

namespace octet {

std::shared_ptr<const void> WeightCache::find_or_make(const std::vector<Tensor>& sources,
                                                      const std::string& recipe, const Make& make) {
  // Sources are known by address, so an entry keeps them alive lest the address be reused.
  struct Entry {
    std::vector<Tensor> sources;
    std::shared_ptr<const void> result;
  };
  std::string key = recipe;
  for (const Tensor& source : sources) {
    key += fmt::format("|{} {}", source.data(), to_string(source.shape()));
  }

  const ForkSafeLock lock(mutex_);
  if (auto found = entries_[key].lock()) return found;
  const auto entry = std::make_shared<Entry>(Entry{sources, make()});
  std::shared_ptr<const void> result(entry, entry->result.get());
  entries_[key] = result;
  if (entries_.size() > sweep_at_) {
    std::erase_if(entries_, [](const auto& item) { return item.second.expired(); });
    sweep_at_ = 2 * entries_.size();
  }
  return result;
}

}  // namespace octet
