#include "runtime/platform/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "runtime/fail.h"

namespace octet {
namespace {

constexpr const char* kDescriptorFolder = "/proc/self/fd";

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

}  // namespace

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat old {};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    fail(ErrorCode::Io, "cannot write {}: it is {}", path_.string(),
         S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
  }
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;
  descriptor_ = open_unnamed(path_.has_parent_path() ? path_.parent_path() : ".", mode);
  if (descriptor_ >= 0) return;
  take_temporary_name([&](const char* name) {
    descriptor_ = ::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return descriptor_ >= 0;
  });
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

template <typename Create>
void AtomicFile::take_temporary_name(const Create& create) {
  for (int attempt = 0; temporary_.empty(); ++attempt) {
    const auto name = path_.parent_path() / fmt::format(".octet-{}-{}.tmp", ::getpid(), attempt);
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

void AtomicFile::commit() {
  // Without the flush, a crash could leave the new name on an empty file.
  if (::fsync(descriptor_) != 0) fail_with_errno();
  // A link cannot replace a file, so an unnamed one needs a temporary name too.
  const std::string handle = fmt::format("{}/{}", kDescriptorFolder, descriptor_);
  take_temporary_name([&](const char* name) {
    return ::linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  });
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_with_errno();
  ::close(descriptor_);
  descriptor_ = -1;
}

void AtomicFile::fail_with_errno() const {
  const int cause = errno;
  fail(ErrorCode::Io, "cannot write {}: {}", path_.string(),
       std::generic_category().message(cause));
}

void write_file_atomically(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace octet
