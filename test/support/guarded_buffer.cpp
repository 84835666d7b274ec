#include "test/support/guarded_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>
#include <utility>

namespace octet::test {

GuardedBuffer::GuardedBuffer(size_t bytes, Flush flush) : size_(bytes) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t inner = (bytes + page - 1) / page * page;
  // For qemu, which unlike a CPU reads the lanes that a masked load leaves out.
  static const int guard = std::getenv("OCTET_TEST_READABLE_GUARDS") ? PROT_READ : PROT_NONE;
  void* mapped = ::mmap(nullptr, inner + 2 * page, guard, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {static_cast<std::byte*>(mapped), inner + 2 * page};
  std::byte* first = mapping_.data() + page;
  // qemu refuses a length of 0.
  if (inner > 0 && ::mprotect(first, inner, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  std::memset(first, 0xa5, inner);
  data_ = flush == Flush::Start ? first : first + inner - bytes;
}

GuardedBuffer::GuardedBuffer(GuardedBuffer&& other) noexcept
    : mapping_(std::exchange(other.mapping_, {})), data_(other.data_), size_(other.size_) {}

GuardedBuffer::~GuardedBuffer() {
  if (!mapping_.empty()) ::munmap(mapping_.data(), mapping_.size());
}

}  // namespace octet::test
