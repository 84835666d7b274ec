#pragma once

// What is read from an image file: first its structure, and then its pixels.

#include <octet/tensor.h>

#include <string_view>

namespace octet::vision {

enum class ImageFormat { Jpeg, Png, WebP, Bmp };

/// Goes by the file's first bytes. Throws, naming the format if it can, on any other file.
ImageFormat identify_image(std::string_view file);

enum class Decoder { Stb, Libjpeg, Libwebp };

/// The library for a file: stb_image, unless that lacks its format or would misread it in silence.
/// Throws on damage that stb_image would overlook, or follow out of its buffers.
Decoder choose_decoder(ImageFormat format, std::string_view file);

/// The EXIF orientation, 1 to 8, or else its copy in XMP. With neither it is 1, which is upright.
int exif_orientation(ImageFormat format, std::string_view file);

/// Throws unless an image of this size may be decoded.
void check_pixel_count(int64_t width, int64_t height, int64_t max_pixels);

// The decoding libraries, for files that have passed `choose_decoder`. Each gives uint8 RGB of
// shape height x width x 3.

Tensor decode_with_stb(std::string_view file, int64_t max_pixels);
Tensor decode_with_libjpeg(std::string_view file, int64_t max_pixels);
Tensor decode_webp(std::string_view file, int64_t max_pixels);

}  // namespace octet::vision
