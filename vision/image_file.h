#pragma once

// What is read from an image file: first its structure, and then its pixels.

#include <octet/tensor.h>

#include <string_view>

namespace octet::vision {

enum class ImageFormat { Jpeg, Png, WebP, Bmp };

/// Goes by the file's first bytes. Throws, naming the format if it can, on any other file.
ImageFormat identify_image(std::string_view file);

/// Throws on damage that stb_image would overlook, or follow out of its buffers.
void check_structure(ImageFormat format, std::string_view file);

/// The EXIF orientation, 1 to 8. Missing or damaged EXIF data counts as 1, which is upright.
int exif_orientation(ImageFormat format, std::string_view file);

// The decoding libraries. Both give uint8 RGB of shape height x width x 3.

/// JPEG, PNG or BMP, which must have passed `check_structure`.
Tensor decode_with_stb(std::string_view file, int64_t max_pixels);

Tensor decode_webp(std::string_view file, int64_t max_pixels);

}  // namespace octet::vision
