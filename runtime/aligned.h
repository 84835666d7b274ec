#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace octet {

/// A cache line, and the widest vector that any kernel loads.
constexpr size_t kAlignment = 64;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

template <typename T>
struct AlignedAllocator {
  using value_type = T;
  AlignedAllocator() = default;
  template <typename U>
  explicit AlignedAllocator(const AlignedAllocator<U>& /*other*/) {}
  T* allocate(size_t count) {
    return static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{kAlignment}));
  }
  void deallocate(T* pointer, size_t /*count*/) {
    ::operator delete (pointer, std::align_val_t{kAlignment});
  }
  bool operator==(const AlignedAllocator&) const = default;
};

/// A vector whose first element starts a cache line.
template <typename T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

}  // namespace octet
