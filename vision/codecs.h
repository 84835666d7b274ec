#pragma once

// The decoding libraries. Both give uint8 RGB of shape height x width x 3.

#include <octet/tensor.h>

#include <cstdint>
#include <string_view>

namespace octet::vision {

/// JPEG, PNG or BMP, which must have passed `check_structure`.
Tensor decode_with_stb(std::string_view file, int64_t max_pixels);

Tensor decode_webp(std::string_view file, int64_t max_pixels);

}  // namespace octet::vision
