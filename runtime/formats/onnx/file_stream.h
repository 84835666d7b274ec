#pragma once

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>

#include "runtime/platform/input_file.h"

namespace octet {

/// A file as protobuf reads it.
class FileStream : public google::protobuf::io::CopyingInputStream {
 public:
  explicit FileStream(const InputFile& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const int64_t count = file_.read_some(buffer, offset_, size);
    if (count > 0) offset_ += count;
    return static_cast<int>(count);
  }

  int Skip(int size) override {
    const uint64_t count = std::min<uint64_t>(size, file_.size() - std::min(offset_, file_.size()));
    offset_ += count;
    return static_cast<int>(count);
  }

 private:
  const InputFile& file_;
  uint64_t offset_ = 0;
};

}  // namespace octet
