#pragma once

#include <octet/isa.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace octet::test {

/// Whether each case runs on one instruction set alone, in rotation. Sanitizers ask for that.
inline bool rotates_isas() { return std::getenv("OCTET_TEST_ROTATE_ISAS") != nullptr; }

/// For the next case: the machine's sets, less those that only share another's kernels.
inline std::vector<Isa> isas_to_try(const std::vector<Isa>& sharing) {
  static size_t turn = 0;
  std::vector<Isa> isas = supported_isas();
  std::erase_if(isas, [&](Isa isa) { return std::ranges::count(sharing, isa) > 0; });
  return rotates_isas() ? std::vector{isas[turn++ % isas.size()]} : isas;
}

}  // namespace octet::test
