#include <doctest/doctest.h>
#include <octet/vision.h>

#include <string_view>

namespace octet {
namespace {

TEST_CASE("a PNG may start its data with an empty chunk") {
  using namespace std::string_view_literals;
  // One grey pixel of 0x40.
  constexpr std::string_view kFile =
      "\x89\x50\x4e\x47\x0d\x0a\x1a\x0a"
      "\x00\x00\x00\x0d\x49\x48\x44\x52\x00\x00\x00\x01\x00\x00\x00\x01\x08\x00\x00\x00"
      "\x00\x3a\x7e\x9b\x55"
      "\x00\x00\x00\x00\x49\x44\x41\x54\x35\xaf\x06\x1e"
      "\x00\x00\x00\x0a\x49\x44\x41\x54\x78\x9c\x63\x70\x00\x00\x00\x42\x00\x41\x29\x37"
      "\xf4\xef"
      "\x00\x00\x00\x00\x49\x45\x4e\x44\xae\x42\x60\x82"sv;
  const Tensor image = decode_image(std::as_bytes(std::span(kFile)));
  REQUIRE(image.shape() == Shape{1, 1, 3});
  CHECK(image.values<uint8_t>()[2] == 0x40);
}

}  // namespace
}  // namespace octet
