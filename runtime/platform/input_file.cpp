#include "runtime/platform/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "runtime/fail.h"
#include "runtime/memory_budget.h"
#include "runtime/platform/file_guard.h"

namespace octet {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, const std::string& cause) {
  fail(ErrorCode::Io, "cannot read {}: {}", path.string(), cause);
}

}  // namespace

InputFile::InputFile(std::filesystem::path path, Purpose purpose) : path_(std::move(path)) {
  if (purpose == Purpose::Input) FileGuard::note_input(path_);
  // Opening a named pipe would otherwise wait for a writer.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_to_read(path_, std::generic_category().message(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail_to_read(path_, S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

std::string InputFile::read(uint64_t offset, uint64_t length) const {
  require_range(offset, length);
  std::string bytes(length, '\0');
  read_into(bytes.data(), offset, length);
  return bytes;
}

Tensor InputFile::read_tensor(uint64_t offset, DataType type, const Shape& shape) const {
  const uint64_t length = shape.elements() * element_size(type);
  require_range(offset, length);
  // Not a new `Tensor`, which would first fill the memory with zeros.
  const auto block = std::make_shared<Charged<std::unique_ptr<char[]>>>(length);
  block->storage.reset(new char[length]);
  read_into(block->storage.get(), offset, length);
  return Tensor::view(type, shape, block->storage.get(), block);
}

int64_t InputFile::read_some(void* destination, uint64_t offset, uint64_t length) const {
  for (;;) {
    const ssize_t count = ::pread(descriptor_, destination, length, static_cast<off_t>(offset));
    if (count >= 0 || errno != EINTR) return count;
  }
}

void InputFile::require_range(uint64_t offset, uint64_t length) const {
  if (offset > size_ || length > size_ - offset) {
    fail_to_read(path_,
                 fmt::format("it is truncated: it has {} bytes, but {} are needed at offset {}",
                             size_, length, offset));
  }
}

void InputFile::read_into(char* destination, uint64_t offset, uint64_t length) const {
  for (uint64_t done = 0; done < length;) {
    const int64_t count = read_some(destination + done, offset + done, length - done);
    if (count == 0) fail_to_read(path_, "it shrank while it was read");
    if (count < 0) fail_to_read(path_, std::generic_category().message(errno));
    done += count;
  }
}

std::string read_whole_file(const std::filesystem::path& path, uint64_t max_bytes) {
  const auto require_within_limit = [&](uint64_t bytes) {
    if (bytes <= max_bytes) return;
    fail(ErrorCode::LimitExceeded, "{}: the file is past the limit of {} bytes for its kind",
         path.string(), max_bytes);
  };
  if (std::error_code missing; !std::filesystem::is_fifo(path, missing)) {
    const InputFile file(path);
    require_within_limit(file.size());
    return file.read(0, file.size());
  }
  std::ifstream pipe(path, std::ios::binary);
  std::string bytes;
  for (char block[4096]; pipe.read(block, sizeof block).gcount() > 0;) {
    require_within_limit(bytes.append(block, pipe.gcount()).size());
  }
  if (!pipe.eof()) fail_to_read(path, std::generic_category().message(errno));
  return bytes;
}

}  // namespace octet
