#include "test/session/heap.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace octet::test::heap {
namespace {

// Relaxed throughout, so that counting orders nothing that ThreadSanitizer should report.
constexpr auto kRelaxed = std::memory_order_relaxed;
std::atomic<int64_t> count = 0;
std::atomic<int64_t> live = 0;
std::atomic<size_t> largest_request = 0;
std::atomic<size_t> largest_granted = SIZE_MAX;

void* try_allocate(size_t bytes, size_t alignment = alignof(std::max_align_t)) {
  if (bytes > largest_request.load(kRelaxed)) largest_request.store(bytes, kRelaxed);
  void* memory = nullptr;
  if (bytes > largest_granted.load(kRelaxed) ||
      ::posix_memalign(&memory, std::max(alignment, sizeof(void*)), bytes) != 0) {
    return nullptr;
  }
  count.fetch_add(1, kRelaxed);
  live.fetch_add(static_cast<int64_t>(::malloc_usable_size(memory)), kRelaxed);
  return memory;
}

void* allocate(size_t bytes, size_t alignment = alignof(std::max_align_t)) {
  void* memory = try_allocate(bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void release(void* memory) {
  live.fetch_sub(static_cast<int64_t>(::malloc_usable_size(memory)), kRelaxed);
  std::free(memory);
}

}  // namespace

int64_t allocations() { return count; }
int64_t live_bytes() { return live; }
size_t take_largest_request() { return largest_request.exchange(0); }
void set_largest_granted(size_t bytes) { largest_granted = bytes; }

}  // namespace octet::test::heap

namespace heap = octet::test::heap;

void* operator new(size_t bytes) { return heap::allocate(bytes); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return heap::try_allocate(bytes);
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  return heap::allocate(bytes, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { heap::release(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { heap::release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  heap::release(memory);
}
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  heap::release(memory);
}

// A sanitizer's own forms for arrays would not call those above.
void* operator new[](size_t bytes) { return heap::allocate(bytes); }
void* operator new[](size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return heap::try_allocate(bytes);
}
void operator delete[](void* memory) noexcept { heap::release(memory); }
void operator delete[](void* memory, size_t /*bytes*/) noexcept { heap::release(memory); }
