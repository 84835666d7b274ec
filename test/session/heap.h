#pragma once

// This program replaces `operator new`, to see what the library allocates. ThreadSanitizer has
// its own, which wins: the `threads` preset lets both be linked.

#include <cstddef>
#include <cstdint>

namespace octet::test::heap {

/// Allocations so far, on all threads.
int64_t allocations();
int64_t live_bytes();
/// The largest request since the last call.
size_t take_largest_request();
/// Larger requests throw `std::bad_alloc`, as on a machine that is out of memory.
void set_largest_granted(size_t bytes);

}  // namespace octet::test::heap
