#include "runtime/platform/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "runtime/fail.h"
#include "runtime/memory_budget.h"

namespace octet {

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  // Opening a named pipe would otherwise wait for a writer.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_because(std::generic_category().message(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail_because(S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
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
    fail_because(fmt::format("it is truncated: it has {} bytes, but {} are needed at offset {}",
                             size_, length, offset));
  }
}

void InputFile::read_into(char* destination, uint64_t offset, uint64_t length) const {
  for (uint64_t done = 0; done < length;) {
    const int64_t count = read_some(destination + done, offset + done, length - done);
    if (count == 0) fail_because("it shrank while it was read");
    if (count < 0) fail_because(std::generic_category().message(errno));
    done += count;
  }
}

void InputFile::fail_because(const std::string& cause) const {
  fail(ErrorCode::Io, "cannot read {}: {}", path_.string(), cause);
}

}  // namespace octet
