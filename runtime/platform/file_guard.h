#pragma once

// Keeps a piece of work from writing over what it reads.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace octet {

/// Declares the files that the work on this thread will write. While it lives, opening one of them
/// as an `InputFile` throws, by whatever name or link, until the work has replaced it. Guards nest.
class FileGuard {
 public:
  /// Passes over empty paths. Throws `ErrorCode::Io` if one of the others cannot be written.
  explicit FileGuard(const std::vector<std::filesystem::path>& outputs);
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard();

  /// Whether any output of this thread's guards exists already. If none does, no input is at risk.
  static bool would_replace_files();

  /// Throws `ErrorCode::InvalidArgument`, saying "the output <path> <role>", if `file` is an
  /// output. Calling this ahead of the reading makes the work fail early.
  static void note_input(const std::filesystem::path& file,
                         std::string_view role = "is also an input");

  /// For the writer. Throws if `file` was noted as an input, since that error may have been caught.
  static void note_replacement(const std::filesystem::path& file);

 private:
  struct Output {
    std::filesystem::path path;
    std::pair<uint64_t, uint64_t> identity;  ///< Device and inode.
    std::string conflict;                    ///< Empty unless it was noted as an input.
  };

  std::vector<Output> existing_;
  FileGuard* outer_;
};

}  // namespace octet
