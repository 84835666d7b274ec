#pragma once

#include <octet/tensor.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace octet {

/// A regular file, open for reading. It is read and not mapped, because a mapped file that shrinks
/// kills the process. Failures throw `ErrorCode::Io`.
class InputFile {
 public:
  enum class Purpose {
    Input,   ///< The work depends on the file, so a `FileGuard` refuses it if it is an output.
    Survey,  ///< The file is only measured or searched.
  };

  explicit InputFile(std::filesystem::path path, Purpose purpose = Purpose::Input);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  uint64_t size() const { return size_; }

  /// Both check the range against the file's size before they allocate.
  std::string read(uint64_t offset, uint64_t length) const;
  Tensor read_tensor(uint64_t offset, DataType type, const Shape& shape) const;

  /// Reads up to `length` bytes, and never throws: returns how many, 0 at the end, -1 on failure.
  int64_t read_some(void* destination, uint64_t offset, uint64_t length) const;

 private:
  void require_range(uint64_t offset, uint64_t length) const;
  void read_into(char* destination, uint64_t offset, uint64_t length) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

/// The bytes of a regular file, or of a pipe up to its end. Throws `ErrorCode::LimitExceeded` if
/// there are more than `max_bytes`.
std::string read_whole_file(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace octet
