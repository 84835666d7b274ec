#include <doctest/doctest.h>

#include <algorithm>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("an Einsum of two inputs matches the reference") {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    // Each letter is left out of one of the three terms, or of none.
    std::string terms[3];
    Ints sizes;
    for (const char letter : std::string("abcde").substr(0, round % 6)) {
      sizes.push_back(letter == 'a' ? one_of(random, {1, 17, 70}) : pick(random, 1, 5));
      const int64_t absent = pick(random, 0, 3);
      for (int i = 0; i < 3; ++i) {
        if (i != absent) terms[i] += letter;
      }
    }
    Shape shapes[3];
    for (int i = 0; i < 3; ++i) {
      std::shuffle(terms[i].begin(), terms[i].end(), random);
      for (const char letter : terms[i]) shapes[i].push_back(sizes[letter - 'a']);
    }
    const std::string equation = terms[0] + "," + terms[1] + "->" + terms[2];
    CAPTURE(equation);
    Trial t(random);
    t.check({t.node("Einsum", {t.plain(shapes[0]), t.plain(shapes[1])}, {{"equation", equation}})},
            "einsum");
  }
}

}  // namespace
}  // namespace octet::test
