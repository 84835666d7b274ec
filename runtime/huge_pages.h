#pragma once

// Memory on transparent huge pages, where the system offers them. Streaming weights through 4 KB
// pages costs a TLB miss every 64 cache lines, and scattered pages collide in the L2 cache.

#include <cstddef>
#include <memory>

namespace octet {

/// A mapping of its own: zeroed, page-aligned, and given back to the system when released.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// Zeroed, 64-byte aligned memory for packed weights. Consecutive requests are adjacent, so a
/// kernel that prefetches past the end of its weights reaches those of the next layer.
std::shared_ptr<std::byte> allocate_weights(size_t bytes);

}  // namespace octet
