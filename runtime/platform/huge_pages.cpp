#include "runtime/platform/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/memory_budget.h"

namespace octet {
namespace {

constexpr int64_t kHugePage = 2 << 20;
/// Smaller requests would waste most of a huge page.
constexpr size_t kWorthAHugePage = kHugePage / 4;
/// Address space only: pages that are never touched cost nothing.
constexpr int64_t kSlabBytes = 32 << 20;

std::byte* align_up(std::byte* address, int64_t alignment) {
  const auto number = reinterpret_cast<intptr_t>(address);
  return address + (round_up(number, alignment) - number);
}

std::shared_ptr<std::byte> map_pages(size_t bytes, bool huge) {
  const auto wanted = static_cast<int64_t>(bytes);
  const int64_t usable = huge ? round_up(wanted, kHugePage) : wanted;
  // Some bytes always follow, because qemu reads the lanes that a masked load leaves out.
  const int64_t mapped = usable + (huge ? kHugePage : static_cast<int64_t>(kAlignment));
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    fail(ErrorCode::LimitExceeded, "the system refused {} bytes of memory", bytes);
  }
  std::byte* start = align_up(static_cast<std::byte*>(mapping), huge ? kHugePage : 1);
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(start, usable, MADV_HUGEPAGE);
#endif
  return {start, [=](std::byte* /*start*/) { munmap(mapping, mapped); }};
}

template <bool kHuge>
std::shared_ptr<std::byte> take_from_slab(size_t bytes) {
  thread_local std::weak_ptr<std::byte> current;
  thread_local int64_t used = 0;
  const int64_t size = round_up(static_cast<int64_t>(bytes), kAlignment);
  if (size > kSlabBytes / 2) return map_pages(bytes, kHuge);
  std::shared_ptr<std::byte> slab = current.lock();
  if (!slab || used + size > kSlabBytes) {
    current = slab = map_pages(kSlabBytes, kHuge);
    used = 0;
  }
  used += size;
  return {slab.get() + used - size, [slab, size](std::byte* block) { release_pages(block, size); }};
}

std::shared_ptr<std::byte> charged_weights(size_t bytes, bool huge) {
  const auto block = std::make_shared<Charged<std::shared_ptr<std::byte>>>(bytes);
  block->storage = huge ? take_from_slab<true>(bytes) : take_from_slab<false>(bytes);
  return {block, block->storage.get()};
}

}  // namespace

void release_pages(std::byte* block, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  std::byte* first = align_up(block, page);
  const int64_t whole = (block + bytes - first) / page * page;
  if (whole > 0) madvise(first, whole, MADV_DONTNEED);
}

void release_free_heap() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  return map_pages(bytes, bytes >= kWorthAHugePage);
}

std::shared_ptr<std::byte> allocate_weights(size_t bytes) { return charged_weights(bytes, false); }

std::shared_ptr<std::byte> allocate_streamed_weights(size_t bytes) {
  return charged_weights(bytes, bytes >= kWorthAHugePage / 4);
}

}  // namespace octet
