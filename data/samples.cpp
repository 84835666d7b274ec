#include <octet/samples.h>

#include <memory>
#include <utility>

#include "runtime/fail.h"

namespace octet {

Samples::Samples(std::vector<Feeds> feeds)
    : size_(feeds.size()),
      read_([all = std::make_shared<const std::vector<Feeds>>(std::move(feeds))](size_t index) {
        return (*all)[index];
      }) {}

Samples::Samples(size_t size, Reader read, Namer name)
    : size_(size), read_(std::move(read)), name_(std::move(name)) {
  if (size_ > 0 && !read_) fail(ErrorCode::InvalidArgument, "samples need a function to read them");
}

Feeds Samples::read(size_t index) const {
  if (index >= size_) fail(ErrorCode::InvalidArgument, "no sample {}: there are {}", index, size_);
  return read_(index);
}

std::string Samples::name(size_t index) const {
  return name_ ? name_(index) : fmt::format("sample {}", index);
}

}  // namespace octet
