#pragma once

#include <octet/tensor.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace octet {

/// Lets the plans of a session share what they derive from constants. An entry lasts as long as
/// some plan uses it.
class WeightCache {
 public:
  using Make = std::function<std::shared_ptr<const void>()>;

  /// What `make` gave for the same sources and recipe before, or else its result now.
  std::shared_ptr<const void> find_or_make(const std::vector<Tensor>& sources,
                                           const std::string& recipe, const Make& make);

 private:
  std::recursive_mutex mutex_;  ///< `make` may itself use the cache.
  std::unordered_map<std::string, std::weak_ptr<const void>> entries_;
  size_t sweep_at_ = 0;
};

}  // namespace octet
