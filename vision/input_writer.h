#pragma once

#include <octet/vision.h>

#include <memory>

#include "vision/geometry.h"

namespace octet::vision {

/// Writes one image of an input, with the recipe's channels, values, layout and type.
class InputWriter {
 public:
  virtual ~InputWriter() = default;

  /// Takes row `y` of the kept part of the resized image, as `resize` gives it.
  virtual void write_row(int64_t y, const uint8_t* pixels) = 0;
};

/// Making it writes the padding.
std::unique_ptr<InputWriter> make_input_writer(const Preprocessing& recipe,
                                               const Geometry& geometry, std::byte* input);

}  // namespace octet::vision
