#pragma once

// Lets AddressSanitizer see the borders inside an arena. Other builds compile all of it away.

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define OCTET_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define OCTET_ADDRESS_SANITIZER
#endif
#endif

#if defined(OCTET_ADDRESS_SANITIZER)
#include <sanitizer/asan_interface.h>
#endif

namespace octet {

#if defined(OCTET_ADDRESS_SANITIZER)
/// Bytes left unused after each block of an arena.
constexpr size_t kRedZoneBytes = 128;
inline void forbid_access(const void* memory, size_t bytes) {
  __asan_poison_memory_region(memory, bytes);
}
inline void allow_access(const void* memory, size_t bytes) {
  __asan_unpoison_memory_region(memory, bytes);
}
#else
constexpr size_t kRedZoneBytes = 0;
inline void forbid_access(const void* /*memory*/, size_t /*bytes*/) {}
inline void allow_access(const void* /*memory*/, size_t /*bytes*/) {}
#endif

}  // namespace octet
