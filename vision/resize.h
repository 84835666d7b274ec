#pragma once

#include <octet/vision.h>

#include <cstdint>

namespace octet::vision {

/// One axis of a resize: the full new length, and the part of it that is wanted.
struct ResizedAxis {
  int64_t length = 0;
  int64_t first = 0;
  int64_t count = 0;
};

/// Part of a resized uint8 image of shape height x width x 3, with Pillow's exact bytes.
/// Only the wanted part is computed.
Tensor resize_window(const Tensor& image, ResizedAxis rows, ResizedAxis columns,
                     ResizeFilter filter);

}  // namespace octet::vision
