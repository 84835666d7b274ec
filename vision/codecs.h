#pragma once

// The decoding libraries. Both image decoders give uint8 RGB of shape height x width x 3.

#include <octet/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace octet::vision {

/// JPEG, PNG or BMP, which must have passed `check_structure`.
Tensor decode_with_stb(std::string_view file, int64_t max_pixels);

Tensor decode_webp(std::string_view file, int64_t max_pixels);

/// A raw deflate stream that gives at most `size` bytes. Both sizes must be under 2 GB.
std::string inflate(std::string_view stream, size_t size);

}  // namespace octet::vision
