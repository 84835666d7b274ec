#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace octet::test {

/// Memory between two inaccessible pages, so that a kernel which strays from it crashes the test.
/// AddressSanitizer does not see masked and gathered vector accesses; this does.
class GuardedBuffer {
 public:
  /// Which end of the buffer touches its guard page.
  enum class Flush { End, Start };

  /// The bytes start as garbage that is the same every time.
  explicit GuardedBuffer(size_t bytes, Flush flush = Flush::End);
  GuardedBuffer(const void* source, size_t bytes, Flush flush = Flush::End)
      : GuardedBuffer(bytes, flush) {
    if (bytes > 0) std::memcpy(data_, source, bytes);
  }
  GuardedBuffer(GuardedBuffer&& other) noexcept;
  GuardedBuffer& operator=(GuardedBuffer&&) = delete;
  ~GuardedBuffer();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_), size_ / sizeof(T)};
  }

 private:
  std::span<std::byte> mapping_;
  std::byte* data_;
  size_t size_;
};

}  // namespace octet::test
