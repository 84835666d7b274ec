// Checks an image's structure, reads its EXIF orientation, and decodes and turns it.

#include <octet/vision.h>

#include "test/fuzz/target.h"

void fuzz(std::string_view bytes) {
  octet::decode_image(std::as_bytes(std::span(bytes)), {.max_pixels = 1 << 14});
}
