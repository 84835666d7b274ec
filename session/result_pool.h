#pragma once

#include <octet/tensor.h>

#include <memory>
#include <mutex>
#include <vector>

namespace octet {

/// Memory for large results. A decoder's cache is a little longer on every run, and mapping and
/// clearing it anew would cost more than filling it. Results may outlive the pool.
class ResultPool : public std::enable_shared_from_this<ResultPool> {
 public:
  /// It never keeps more than `most_bytes` that no result uses.
  explicit ResultPool(size_t most_bytes) : most_bytes_(most_bytes) {}

  /// A tensor of garbage, which no budget pays for.
  Tensor allocate(DataType type, const Shape& shape);
  /// Call it after each run. It frees what the last two have not asked for again.
  void age();
  void clear();

 private:
  struct Block {
    std::unique_ptr<std::byte[]> memory;
    size_t bytes = 0;
    int idle_runs = 0;
  };
  struct Loan;

  Block take(size_t bytes);
  void give_back(Block block);

  size_t most_bytes_;
  std::mutex mutex_;
  std::vector<Block> idle_;
  size_t idle_bytes_ = 0;
  size_t lent_now_ = 0;   ///< Bytes, since the last `age`.
  size_t lent_last_ = 0;  ///< In the run before that.
};

}  // namespace octet
