#pragma once

// Memory straight from the system, for arenas and packed weights.

#include <cstddef>
#include <cstdint>
#include <memory>

namespace octet {

/// A mapping of its own: zeroed, page-aligned, and given back to the system when released. A large
/// one asks for transparent huge pages, because scattered small ones collide in the L2 cache.
std::shared_ptr<std::byte> allocate_pages(size_t bytes);

/// Gives back the whole pages inside a block, which stays mapped and then reads as zeros there.
void release_pages(std::byte* block, int64_t bytes);

/// Asks the allocator to give back what it keeps of freed memory.
void release_free_heap();

/// Zeroed, 64-byte aligned memory for packed weights, charged to the budget in force. Consecutive
/// requests are adjacent, so a kernel that prefetches past its weights reaches the next layer's.
/// Huge pages would save about 2% of a run here, but can triple the load time in a virtual machine.
std::shared_ptr<std::byte> allocate_weights(size_t bytes);

/// The same on huge pages, unless the request is small. It is for weights that a run reads at the
/// memory's speed, which those pages raise by a quarter.
std::shared_ptr<std::byte> allocate_streamed_weights(size_t bytes);

}  // namespace octet
