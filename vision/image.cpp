#include <octet/vision.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "vision/image_file.h"
#include "vision/parse_file.h"

namespace octet {
namespace {

/// Undoes an EXIF orientation from 2 to 8. Each mirrors some stored axes; 5 to 8 also swap them.
Tensor turn_upright(const Tensor& stored, int orientation) {
  int64_t height = stored.shape()[0];
  int64_t width = stored.shape()[1];
  int64_t origin = 0;
  int64_t row_step = width * 3;
  int64_t column_step = 3;
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    origin += (width - 1) * column_step;
    column_step = -column_step;
  }
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    origin += (height - 1) * row_step;
    row_step = -row_step;
  }
  if (orientation >= 5) {
    std::swap(height, width);
    std::swap(row_step, column_step);
  }

  Tensor upright(DataType::UInt8, {height, width, 3});
  const uint8_t* from = stored.values<uint8_t>().data() + origin;
  uint8_t* to = upright.values<uint8_t>().data();
  // Narrow strips keep the rows of a swapped image in cache.
  constexpr int64_t kStrip = 64;
  for (int64_t left = 0; left < width; left += kStrip) {
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = left; x < std::min(left + kStrip, width); ++x) {
        std::memcpy(to + (y * width + x) * 3, from + y * row_step + x * column_step, 3);
      }
    }
  }
  return upright;
}

Tensor decode_as_stored(vision::ImageFormat format, std::string_view file, int64_t max_pixels) {
  const vision::Decoder decoder = vision::choose_decoder(format, file);
  if (decoder == vision::Decoder::Libwebp) return vision::decode_webp(file, max_pixels);
  if (decoder == vision::Decoder::Stb) {
    try {
      return vision::decode_with_stb(file, max_pixels);
    } catch (const Error& error) {
      // libjpeg passes over stray bytes and odd headers, and knows arithmetic coding.
      if (format != vision::ImageFormat::Jpeg || error.code() != ErrorCode::InvalidArgument) throw;
    }
  }
  return vision::decode_with_libjpeg(file, max_pixels);
}

Tensor decode(std::string_view file, const ImageOptions& options) {
  const vision::ImageFormat format = vision::identify_image(file);
  const Tensor image = decode_as_stored(format, file, options.max_pixels);
  const int orientation = options.exif_orientation ? vision::exif_orientation(format, file) : 1;
  return orientation == 1 ? image : turn_upright(image, orientation);
}

}  // namespace

Tensor decode_image(std::span<const std::byte> bytes, const ImageOptions& options) {
  return decode({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, options);
}

Tensor load_image(const std::filesystem::path& path, const ImageOptions& options) {
  return vision::parse_file(path, INT_MAX,
                            [&](std::string_view file) { return decode(file, options); });
}

}  // namespace octet
