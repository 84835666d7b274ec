#pragma once

// Memory straight from the system, for arenas and packed weights.

#include <cstddef>
#include <memory>

namespace octet {

/// A mapping of its own: zeroed, page-aligned, and given back to the system when released. A large
/// one asks for transparent huge pages, because scattered small ones collide in the L2 cache.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// Zeroed, 64-byte aligned memory for packed weights, charged to the budget in force. Consecutive
/// requests are adjacent, so a kernel that prefetches past its weights reaches the next layer's.
/// Huge pages would save about 2% of a run here, but can triple the load time in a virtual machine.
std::shared_ptr<std::byte> allocate_weights(size_t bytes);

}  // namespace octet
