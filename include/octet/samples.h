#pragma once

#include <octet/export.h>
#include <octet/tensor.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace octet {

/// A data set that can be read repeatedly and in any order, so that it need not fit in memory.
/// A sample is the inputs of one run, each with its batch dimension.
class OCTET_API Samples {
 public:
  /// Gives the same feeds whenever it is given the same index, and is called only on the thread
  /// that called octet. Empty feeds mean that the sample is unusable and is to be passed over.
  using Reader = std::function<Feeds(size_t index)>;
  using Namer = std::function<std::string(size_t index)>;

  Samples() = default;
  Samples(std::vector<Feeds> feeds);
  Samples(size_t size, Reader read, Namer name = nullptr);

  size_t size() const { return size_; }
  Feeds read(size_t index) const;
  /// For messages and reports: a file's path, say. Without a `Namer`, such as "sample 3".
  std::string name(size_t index) const;

 private:
  size_t size_ = 0;
  Reader read_;
  Namer name_;
};

/// Told how far a stage of long work has come, on the thread that called octet.
/// Throwing from it abandons the work.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

}  // namespace octet
