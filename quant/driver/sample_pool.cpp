#include "quant/driver/sample_pool.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "quant/driver/output_error.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

Tensor row_of(const Tensor& batch, int64_t row) {
  Shape shape = batch.shape();
  const size_t bytes = batch.size_bytes() / static_cast<size_t>(std::exchange(shape[0], 1));
  const char* data = static_cast<const char*>(batch.data()) + static_cast<size_t>(row) * bytes;
  return Tensor::view(batch.type(), shape, data, std::make_shared<Tensor>(batch));
}

/// The first dimension, if all the tensors share it; otherwise 1.
int64_t batch_size(const Tensors& tensors) {
  const auto first_dim = [](const Tensor& t) { return t.shape().size() < 2 ? 1 : t.shape()[0]; };
  const auto differs = [&](const Tensor& t) { return first_dim(t) != first_dim(tensors[0]); };
  return tensors.empty() || std::ranges::any_of(tensors, differs) ? 1 : first_dim(tensors[0]);
}

size_t bytes_of(const Tensors& item) {
  size_t bytes = 0;
  for (const Tensor& tensor : item) bytes += tensor.size_bytes();
  return bytes;
}

/// MurmurHash64A. The hash picks the samples and so shapes the file, which must not change with
/// the standard library.
uint64_t hash_of(std::span<const uint8_t> bytes) {
  constexpr uint64_t kMultiplier = 0xC6A4A7935BD1E995;
  constexpr uint64_t kSeed = 0xC70F6907;
  const auto fold = [](uint64_t x) { return x ^ (x >> 47); };
  uint64_t hash = kSeed ^ (bytes.size() * kMultiplier);
  for (; bytes.size() >= sizeof hash; bytes = bytes.subspan(sizeof hash)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    hash = (hash ^ (fold(word * kMultiplier) * kMultiplier)) * kMultiplier;
  }
  if (!bytes.empty()) {
    uint64_t rest = 0;
    std::memcpy(&rest, bytes.data(), bytes.size());
    hash = (hash ^ rest) * kMultiplier;
  }
  return fold(fold(hash) * kMultiplier);
}

uint64_t hash_of(const Tensors& item) {
  uint64_t hash = 0;
  for (const Tensor& tensor : item) {
    const std::span bytes(static_cast<const uint8_t*>(tensor.data()), tensor.size_bytes());
    hash = hash * 31 + hash_of(bytes);
    for (const int64_t dim : tensor.shape()) hash = hash * 31 + static_cast<uint64_t>(dim);
  }
  return hash;
}

}  // namespace

std::vector<Tensors> BatchSplitter::split(const Feeds& feeds) {
  const Tensors batch = order_feeds(graph_, feeds);
  const int64_t rows = batch_size(batch);
  bool must_split = false;
  bool may_split = rows > 1;
  for (size_t i = 0; i < batch.size(); ++i) {
    const std::optional<Shape>& declared = graph_[graph_.inputs[i]].shape;
    const int64_t first = declared && !declared->empty() ? (*declared)[0] : -1;
    must_split |= first == 1 && batch[i].shape()[0] != 1;
    may_split &= first <= 1;
  }
  if (must_split && !may_split) {
    fail(ErrorCode::InvalidArgument, "the model takes one item at a time, and this is not a batch");
  }
  if (!may_split) return {batch};

  std::vector<Tensors> items(static_cast<size_t>(rows));
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& input : batch) items[row].push_back(row_of(input, row));
  }
  if (!must_split && !independent_) independent_ = rows_are_independent(batch, items.back());
  return must_split || *independent_ ? items : std::vector<Tensors>{batch};
}

/// A dynamic first dimension may as well be time, so this asks the model.
bool BatchSplitter::rows_are_independent(const Tensors& batch, const Tensors& last_row) const {
  constexpr double kSameDecibels = 60;
  const Engine engine = engines_.engine(graph_);
  Tensors together, alone;
  engines_.run(engine, batch, together);
  const int64_t rows = batch_size(batch);
  try {
    engines_.run(engine, last_row, alone);
    for (size_t i = 0; i < alone.size(); ++i) {
      if (together[i].shape().empty() || together[i].shape()[0] != rows) return false;
      SignalAndNoise difference;
      difference.add(row_of(together[i], rows - 1), alone[i]);
      if (difference.decibels() < kSameDecibels) return false;
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

void SamplePool::offer(const Tensors& item) {
  const uint64_t hash = hash_of(item);
  if (hash >= least_dropped_ || kept_.contains(hash)) return;
  kept_[hash] = item;
  bytes_ += bytes_of(item);
  Tensors spare;
  while (kept_.size() > kMostItems || (bytes_ > kMostBytes && kept_.size() > 1)) {
    auto last = kept_.extract(std::prev(kept_.end()));
    least_dropped_ = last.key();
    bytes_ -= bytes_of(last.mapped());
    if (last.key() == hash) return;
    spare = std::move(last.mapped());
  }
  // Taking over a dropped item's memory keeps the heap from fragmenting over a long data set.
  for (size_t i = 0; i < item.size(); ++i) {
    const bool fits = i < spare.size() && spare[i].shape() == item[i].shape();
    if (fits) std::memcpy(spare[i].data(), item[i].data(), item[i].size_bytes());
    kept_[hash][i] = fits ? spare[i] : item[i].clone();
  }
}

std::vector<Tensors> SamplePool::items() const {
  std::vector<Tensors> items;
  for (const auto& [hash, item] : kept_) items.push_back(item);
  return items;
}

}  // namespace octet::quant
