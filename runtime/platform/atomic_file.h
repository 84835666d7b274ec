#pragma once

#include <deque>
#include <filesystem>
#include <string_view>

namespace octet {

/// A file that appears at its path whole or not at all. The bytes go to a temporary file in the
/// same folder, which `commit` renames; without a commit, whatever was at the path stays.
/// A replaced file keeps its mode, and its owner where the system allows. A symbolic link at the
/// path is replaced, not followed. Failures throw `ErrorCode::Io`.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);

  /// Where this process can read what it has written, before the commit. It may lie in any folder.
  std::filesystem::path readable_path() const;

  /// Ends the writing, and moves `readable_path` to a hidden name beside the path, where a kill
  /// would leave it.
  void set_aside();

  void commit();

 private:
  friend class AtomicFiles;

  void flush();
  /// Unless the file has a name, calls `create` with one after another until one is free.
  template <typename Create>
  void take_temporary_name(const Create& create);
  [[noreturn]] void fail_because(std::string_view cause) const;
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
};

/// Files that belong together. Whenever the process dies, those at their paths are all old or all
/// new, though some may be missing.
class AtomicFiles {
 public:
  /// The file added before must be written by now.
  AtomicFile& add(std::filesystem::path path);
  void commit();

 private:
  std::deque<AtomicFile> files_;
};

/// Writes a whole file through `AtomicFile`.
void write_file_atomically(const std::filesystem::path& path, std::string_view bytes);

/// Whether the name is one that an `AtomicFile` has before its commit.
bool is_temporary_name(const std::filesystem::path& path);

}  // namespace octet
