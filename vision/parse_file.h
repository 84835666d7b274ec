#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/fail.h"
#include "runtime/platform/input_file.h"

namespace octet::vision {

/// Far above any real label file or configuration.
constexpr uint64_t kMaxTextBytes = 64 << 20;

/// Gives a whole file to `parse`, and puts the file's name on whatever that throws.
template <typename Parse>
auto parse_file(const std::filesystem::path& path, uint64_t max_bytes, const Parse& parse) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    fail(ErrorCode::LimitExceeded, "{}: the file has {} bytes, past the limit of {} for its kind",
         path.string(), file.size(), max_bytes);
  }
  const std::string bytes = file.read(0, file.size());
  try {
    return parse(std::string_view(bytes));
  } catch (const Error& error) {
    fail_within(path.string(), error);
  }
}

}  // namespace octet::vision
