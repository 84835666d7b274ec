#include "runtime/platform/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "runtime/fail.h"
#include "runtime/platform/file_guard.h"

namespace octet {
namespace {

constexpr const char* kDescriptorFolder = "/proc/self/fd";
constexpr std::string_view kTemporaryPrefix = ".octet-";

// A file that vanishes with the process unless it is linked; -1 where the system has none.
int open_unnamed([[maybe_unused]] const std::filesystem::path& folder,
                 [[maybe_unused]] mode_t mode) {
#if defined(O_TMPFILE)
  if (::access(kDescriptorFolder, X_OK) == 0) {
    return ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
#endif
  return -1;
}

// As /dev/stdout does, which leads on to a regular file when the output is redirected.
bool links_to_a_descriptor(const std::filesystem::path& path) {
  std::error_code not_a_link;
  return std::filesystem::read_symlink(path, not_a_link).parent_path() == kDescriptorFolder;
}

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat old {};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  if (!replaces && errno == ENAMETOOLONG) fail_with_errno();
  if (replaces && S_ISDIR(old.st_mode)) fail_because("it is a folder");
  if (replaces && (!S_ISREG(old.st_mode) || links_to_a_descriptor(path_))) {
    fail_because("it is not a regular file");
  }
  const std::filesystem::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  if (::access(folder.c_str(), F_OK) != 0 && errno == ENOENT) {
    fail_because("there is no folder " + folder.string());
  }
  if (!path_.has_filename()) fail_because("that is not the name of a file");

  // A replacement is private until `flush` gives it the old file's mode.
  const mode_t mode = replaces ? 0600 : 0666;
  descriptor_ = open_unnamed(folder, mode);
  if (descriptor_ >= 0) return;
  take_temporary_name([&](const char* name) {
    descriptor_ = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return descriptor_ >= 0;
  });
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

template <typename Create>
void AtomicFile::take_temporary_name(const Create& create) {
  static std::atomic<uint64_t> serial = 0;
  while (temporary_.empty()) {
    const auto name =
        path_.parent_path() / fmt::format("{}{}-{}.tmp", kTemporaryPrefix, ::getpid(), serial++);
    if (create(name.c_str())) {
      temporary_ = name;
    } else if (errno != EEXIST) {
      fail_with_errno();
    }
  }
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno();
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::filesystem::path AtomicFile::readable_path() const {
  if (!temporary_.empty()) return temporary_;
  return fmt::format("{}/{}", kDescriptorFolder, descriptor_);
}

void AtomicFile::flush() {
  if (struct stat old{}; ::stat(path_.c_str(), &old) == 0) {
    // Only root may give a file away, and some file systems have no owners or modes.
    [[maybe_unused]] const bool owned =
        ::fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
        ::fchown(descriptor_, static_cast<uid_t>(-1), old.st_gid) == 0;
    ::fchmod(descriptor_, old.st_mode & 0777);
  }
  // Without this, a crash could leave the new name on an empty file.
  if (::fsync(descriptor_) != 0) fail_with_errno();
}

void AtomicFile::set_aside() {
  if (descriptor_ < 0) return;
  flush();
  const std::filesystem::path unnamed = readable_path();
  take_temporary_name([&](const char* name) {
    return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  });
  ::close(std::exchange(descriptor_, -1));
}

void AtomicFile::commit() {
  FileGuard::note_replacement(path_);
  // A link cannot replace a file, so an unnamed one needs a temporary name too.
  set_aside();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void AtomicFile::fail_because(std::string_view cause) const {
  fail(ErrorCode::Io, "cannot write {}: {}", path_.string(), cause);
}

void AtomicFile::fail_with_errno() const { fail_because(std::generic_category().message(errno)); }

AtomicFile& AtomicFiles::add(std::filesystem::path path) {
  // An unnamed file must stay open, and a process usually has 1,024 descriptors.
  constexpr size_t kMostOpen = 256;
  if (files_.size() > kMostOpen) files_.back().set_aside();
  return files_.emplace_back(std::move(path));
}

void AtomicFiles::commit() {
  // The slow part comes first, while a kill leaves no trace.
  for (AtomicFile& file : files_) {
    FileGuard::note_replacement(file.path_);
    if (file.descriptor_ >= 0) file.flush();
  }
  for (AtomicFile& file : files_) file.set_aside();
  // The first is replaced in one step, once it is the last of the old.
  for (size_t i = 1; i < files_.size(); ++i) {
    if (::unlink(files_[i].path_.c_str()) != 0 && errno != ENOENT) files_[i].fail_with_errno();
  }
  for (AtomicFile& file : files_) file.commit();
}

void write_file_atomically(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

bool is_temporary_name(const std::filesystem::path& path) {
  return path.filename().string().starts_with(kTemporaryPrefix);
}

}  // namespace octet
