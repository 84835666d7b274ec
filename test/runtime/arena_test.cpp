#include "runtime/arena.h"

#include <doctest/doctest.h>

#include <random>
#include <vector>

namespace octet {
namespace {

struct ArenaBlock {
  size_t bytes = 0;
  size_t first_use = 0;
  size_t last_use = 0;
  size_t offset = 0;
};

size_t assign_offsets(std::vector<ArenaBlock>& blocks) {
  std::vector<Lifetime> lifetimes;
  std::vector<size_t> bytes;
  for (const ArenaBlock& block : blocks) {
    lifetimes.push_back({bytes.size(), block.first_use, block.last_use});
    bytes.push_back(block.bytes);
  }
  std::vector<size_t> offsets(blocks.size());
  const size_t total = ArenaLayout(lifetimes).place(bytes, offsets);
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i].offset = offsets[i];
  return total;
}

TEST_CASE("blocks that are alive together never overlap") {
  std::mt19937 random(3);
  for (int round = 0; round < 50; ++round) {
    std::vector<ArenaBlock> blocks(40);
    for (ArenaBlock& block : blocks) {
      const size_t first = random() % 30;
      block = {1 + random() % 5000, first, first + random() % 8};
    }
    const size_t total = assign_offsets(blocks);
    int faults = 0;
    for (const ArenaBlock& a : blocks) {
      faults += a.offset % 64 != 0 || a.offset + a.bytes > total ? 1 : 0;
      for (const ArenaBlock& b : blocks) {
        const bool together = &a != &b && a.first_use <= b.last_use && b.first_use <= a.last_use;
        faults +=
            together && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes ? 1 : 0;
      }
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("a chain needs room for two of its values") {
  std::vector<ArenaBlock> blocks;
  for (size_t step = 0; step < 100; ++step) blocks.push_back({4096, step, step + 1});
  CHECK(assign_offsets(blocks) == 2 * 4096);
}

}  // namespace
}  // namespace octet
