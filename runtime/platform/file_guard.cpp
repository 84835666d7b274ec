#include "runtime/platform/file_guard.h"

#include <sys/stat.h>

#include <optional>

#include "runtime/fail.h"
#include "runtime/platform/atomic_file.h"

namespace octet {
namespace {

thread_local FileGuard* innermost = nullptr;

std::optional<std::pair<uint64_t, uint64_t>> identity_of(const std::filesystem::path& file) {
  struct stat status {};
  if (::stat(file.c_str(), &status) != 0) return std::nullopt;
  return std::pair<uint64_t, uint64_t>{status.st_dev, status.st_ino};
}

}  // namespace

FileGuard::FileGuard(const std::vector<std::filesystem::path>& outputs) : outer_(innermost) {
  for (const std::filesystem::path& path : outputs) {
    if (path.empty()) continue;
    const AtomicFile trial(path);
    if (const auto identity = identity_of(path)) existing_.push_back({path, *identity, ""});
  }
  innermost = this;
}

FileGuard::~FileGuard() { innermost = outer_; }

bool FileGuard::would_replace_files() {
  for (const FileGuard* guard = innermost; guard != nullptr; guard = guard->outer_) {
    if (!guard->existing_.empty()) return true;
  }
  return false;
}

void FileGuard::note_input(const std::filesystem::path& file, std::string_view role) {
  if (!would_replace_files()) return;
  const auto identity = identity_of(file);
  for (FileGuard* guard = innermost; guard != nullptr; guard = guard->outer_) {
    for (Output& output : guard->existing_) {
      if (output.identity != identity) continue;
      output.conflict = fmt::format("the output {} {}{}; choose another name", output.path.string(),
                                    role, file == output.path ? "" : " (" + file.string() + ")");
      throw Error(ErrorCode::InvalidArgument, output.conflict);
    }
  }
}

void FileGuard::note_replacement(const std::filesystem::path& file) {
  if (!would_replace_files()) return;
  const auto identity = identity_of(file);
  for (FileGuard* guard = innermost; guard != nullptr; guard = guard->outer_) {
    for (const Output& output : guard->existing_) {
      if (output.identity == identity && !output.conflict.empty()) {
        throw Error(ErrorCode::InvalidArgument, output.conflict);
      }
    }
    // The system may give its inode to another file.
    std::erase_if(guard->existing_, [&](const Output& old) { return old.identity == identity; });
  }
}

}  // namespace octet
