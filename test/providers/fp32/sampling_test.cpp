#include <doctest/doctest.h>

#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("GridSample matches the reference, on and off the image") {
  const std::string paddings[] = {"zeros", "border", "reflection"};
  std::mt19937 random(1);
  for (int round = 0; round < 48; ++round) {
    CAPTURE(round);
    const Shape shape{pick(random, 1, 2), one_of(random, {1, 3, 16, 37}), pick(random, 1, 19),
                      pick(random, 1, 19)};
    // The tallest takes several chunks.
    const Shape grid{shape[0], round % 16 == 0 ? 2100 : one_of(random, {1, 2, 17}),
                     pick(random, 1, round % 16 == 0 ? 2 : 20), 2};
    const float reach = round % 8 == 7 ? 1e20f : 1.4f;
    Trial t(random);
    const ValueId y =
        t.node("GridSample", {t.either_layout(shape), t.plain(grid, -reach, reach)},
               {{"padding_mode", paddings[round % 3]}, {"align_corners", int64_t{round / 3 % 2}}});
    t.check({y}, "grid_sample");
  }
}

TEST_CASE("RoiAlign matches the reference, for regions that overhang or are reversed") {
  std::mt19937 random(2);
  for (int round = 0; round < 48; ++round) {
    CAPTURE(round);
    const Shape shape{2, one_of(random, {1, 3, 16, 37}), pick(random, 1, 19), pick(random, 1, 19)};
    Ints images(pick(random, 1, 9));
    for (int64_t& image : images) image = pick(random, 0, 1);
    const std::string mapping = round % 2 == 0 ? "half_pixel" : "output_half_pixel";
    Trial t(random);
    const ValueId y =
        t.node("RoiAlign",
               {t.either_layout(shape), t.plain({std::ssize(images), 4}, -6, 44), t.list(images)},
               {{"coordinate_transformation_mode", mapping},
                {"spatial_scale", 0.5f},
                {"sampling_ratio", int64_t{round % 3}},
                {"output_height", pick(random, 1, 7)},
                {"output_width", pick(random, 1, 7)}});
    t.check({y}, "roi_align");
  }
}

}  // namespace
}  // namespace octet::test
