#pragma once

#include <octet/error.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

/// Each target defines this. An `octet::Error` is a right answer; any other exception is a finding.
void fuzz(std::string_view bytes);

// NOLINTNEXTLINE(misc-definitions-in-headers): each program includes this header once.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const octet::Error&) {
  }
  return 0;
}
