#include <doctest/doctest.h>
#include <octet/error.h>

#include "quant/common/profile.h"

namespace octet::quant {
namespace {

TEST_CASE("a fraction or a huge number is not taken for a whole one") {
  for (const char* text : {R"({"version": 7e50})", R"({"version": 1, "weights": {"bits": 7.5}})"}) {
    CHECK_THROWS_WITH_AS(parse_profile(text), doctest::Contains("whole number"), Error);
  }
  CHECK_THROWS_WITH_AS(parse_profile(R"({"version": 4294967297})"),
                       doctest::Contains("to 2147483647, not 4294967297"), Error);
}

}  // namespace
}  // namespace octet::quant
