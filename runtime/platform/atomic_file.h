#pragma once

#include <filesystem>
#include <string_view>

namespace octet {

/// A file that appears at its path whole or not at all. The bytes go to a temporary file in the
/// same folder, which `commit` renames; without a commit, whatever was at the path stays.
/// A symbolic link at the path is replaced, not followed. Failures throw `ErrorCode::Io`.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  /// Unless the file has a name, calls `create` with one after another until one is free.
  template <typename Create>
  void take_temporary_name(const Create& create);
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
};

/// Writes a whole file through `AtomicFile`.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace octet
