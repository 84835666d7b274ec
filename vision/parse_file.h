#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/fail.h"
#include "runtime/platform/input_file.h"

namespace octet::vision {

/// Gives a file's bytes to `parse`, and puts the file's name on whatever that throws.
template <typename Parse>
auto parse_named(const std::filesystem::path& path, std::string_view bytes, const Parse& parse) {
  try {
    return parse(bytes);
  } catch (const Error& error) {
    fail_within(path.string(), error);
  }
}

/// For a regular file. One found in a folder must not be a pipe, which could block for ever.
template <typename Parse>
auto parse_file(const std::filesystem::path& path, uint64_t max_bytes, const Parse& parse) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    fail(ErrorCode::LimitExceeded, "{}: the file has {} bytes, past the limit of {} for its kind",
         path.string(), file.size(), max_bytes);
  }
  return parse_named(path, file.read(0, file.size()), parse);
}

/// For labels or a configuration, which may come from a pipe.
template <typename Parse>
auto parse_text_file(const std::filesystem::path& path, const Parse& parse) {
  constexpr uint64_t kMaxTextBytes = 64 << 20;  // Far above any real one.
  return parse_named(path, read_whole_file(path, kMaxTextBytes), parse);
}

}  // namespace octet::vision
