#include "runtime/arena.h"

#include <doctest/doctest.h>

#include <random>
#include <vector>

namespace octet {
namespace {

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
