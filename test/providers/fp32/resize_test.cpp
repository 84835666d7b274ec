#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("resizing matches the reference") {
  const std::string modes[] = {"nearest", "linear", "cubic"};
  const std::string mappings[] = {"half_pixel", "align_corners", "asymmetric"};
  std::mt19937 random(1);
  for (int round = 0; round < 90; ++round) {
    CAPTURE(round);
    Shape shape{pick(random, 1, 2), one_of(random, {1, 3, 16, 37}), pick(random, 1, 9)};
    if (round % 5 != 0) shape.push_back(pick(random, 1, 50));
    // Some graphs keep their channels last.
    const bool nhwc = round % 7 == 0;
    Ints sizes(shape.begin(), shape.end());
    for (size_t axis = nhwc ? 1 : 2; axis < (nhwc ? 3 : shape.size()); ++axis) {
      sizes[axis] = one_of(random, {1, 5, shape[axis] / 2 + 1, shape[axis], 2 * shape[axis]});
    }
    sizes[2] += sizes[2] == shape[2] ? 1 : 0;
    Trial t(random);
    const ValueId y =
        t.node("Resize", {t.either_layout(shape), ValueId::None, ValueId::None, t.list(sizes)},
               {{"mode", modes[round % 3]},
                {"coordinate_transformation_mode", mappings[round / 3 % 3]},
                {"antialias", int64_t{round % 3 != 0 && round % 4 == 0}}});
    t.check({y}, "resize");
  }
}

TEST_CASE("a resize writes into its part of a concatenation") {
  std::mt19937 random(2);
  Trial t(random);
  const ValueId large = t.node("Resize", {t.channels_last({1, 20, 15, 15}), ValueId::None,
                                          ValueId::None, t.list({1, 20, 30, 30})});
  t.check({t.node("Concat", {t.channels_last({1, 5, 30, 30}), large}, {{"axis", int64_t{1}}})},
          "resize concat");
}

}  // namespace
}  // namespace octet::test
