#pragma once

#include <octet/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

/// Each target defines this. An `octet::Error` is a right answer; any other exception is a finding.
void fuzz(std::string_view bytes);

/// The path of a file in memory that holds these bytes until the next call.
inline const std::string& as_file(std::string_view bytes) {
  static const int file = ::memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, bytes.data(), bytes.size(), 0) < 0) std::abort();
  return path;
}

// NOLINTNEXTLINE(misc-definitions-in-headers): each program includes this header once.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const octet::Error&) {
  }
  return 0;
}
