#pragma once

// What is read from an image file's structure before its pixels are decoded.

#include <string_view>

namespace octet::vision {

enum class ImageFormat { Jpeg, Png, WebP, Bmp };

/// Goes by the file's first bytes. Throws, naming the format if it can, on any other file.
ImageFormat identify_image(std::string_view file);

/// Throws on damage that stb_image would overlook, or follow out of its buffers.
void check_structure(ImageFormat format, std::string_view file);

/// The EXIF orientation, 1 to 8. Missing or damaged EXIF data counts as 1, which is upright.
int exif_orientation(ImageFormat format, std::string_view file);

}  // namespace octet::vision
