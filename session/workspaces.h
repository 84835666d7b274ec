#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "providers/provider.h"
#include "runtime/arena.h"

namespace octet {

/// The memory of one call of a graph. It serves any plan.
struct Workspace {
  std::byte* arena = nullptr;
  std::vector<Buffer> buffers;  ///< By slot.
  std::vector<Buffer> operands;
  std::vector<Tensor> dynamic;
  std::vector<Tensor> item_results;  ///< Views of the results of a batch that runs by item.
};

/// The workspaces of a session: one for each graph that runs at the same time as the others, be it
/// on another thread or inside another. Their arenas follow the size of the recent work.
class Workspaces {
  struct Entry {
    Workspace workspace;
    Arena arena;
    size_t in_use = 0;  ///< Bytes.
    size_t recent = 0;  ///< The most that was used since the arena last seemed too large.
    int runs_too_large = 0;
  };

 public:
  /// Holds a workspace with an arena of so many bytes while it lives.
  class Lease {
   public:
    Lease(Workspaces& owner, size_t bytes);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Workspace& operator*() const { return entry_->workspace; }

   private:
    Workspaces& owner_;
    std::list<Entry>::iterator entry_;
  };

  /// Gives back all that no run is using.
  void reclaim();

  /// Call it after each run. It shrinks the arenas that several runs in a row left mostly unused,
  /// and then gives the size from which a plan counts as belonging to that past work.
  std::optional<size_t> age();

 private:
  std::mutex mutex_;
  /// The last one returned is first, so that each level of nesting gets its own arena again.
  std::list<Entry> idle_;
  std::list<Entry> busy_;
};

}  // namespace octet
