#include <webp/decode.h>

#include <climits>
#include <cstdlib>
#include <cstring>

#include "runtime/fail.h"
#include "vision/image_file.h"

namespace {

/// The largest block that the image being decoded can need. Without it, a small PNG whose data
/// inflates past its stated size would make stb_image allocate gigabytes.
thread_local size_t stb_block_limit = 0;

/// stb_image copies an empty first IDAT chunk to a null pointer, which `memcpy` forbids.
void copy_if_any(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_NO_LINEAR
#define STBI_ASSERT(condition) static_cast<void>(0)
// Zeroed, because a JPEG may use tables that it never defines.
#define STBI_MALLOC(size) ((size) > stb_block_limit ? nullptr : std::calloc(1, size))
#define STBI_REALLOC(block, size) ((size) > stb_block_limit ? nullptr : std::realloc(block, size))
#define STBI_FREE(block) std::free(block)
#pragma GCC diagnostic ignored "-Wunused-function"
#define memcpy copy_if_any
#include <stb_image.h>
#undef memcpy

namespace octet::vision {

void check_pixel_count(int64_t width, int64_t height, int64_t max_pixels) {
  if (width < 1 || height < 1) fail(ErrorCode::InvalidArgument, "the image has no pixels");
  if (width * height > max_pixels) {
    fail(ErrorCode::LimitExceeded, "the image has {}x{} pixels, past the limit of {}", width,
         height, max_pixels);
  }
}

Tensor decode_with_stb(std::string_view file, int64_t max_pixels) {
  constexpr size_t kTables = 1 << 20;
  if (file.size() > INT_MAX) fail(ErrorCode::LimitExceeded, "the image file is over 2 GB");
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const int size = static_cast<int>(file.size());
  int width = 0;
  int height = 0;
  stb_block_limit = kTables;
  if (stbi_info_from_memory(bytes, size, &width, &height, nullptr) == 0) {
    fail(ErrorCode::InvalidArgument, "the image's header is damaged, or of a rare kind");
  }
  const int64_t rows = std::abs(int64_t{height});  // Negative in a top-down BMP.
  check_pixel_count(width, rows, max_pixels);

  // Eight bytes a pixel and whole JPEG blocks, twice over for buffers that grow by doubling.
  stb_block_limit = kTables + 2 * (file.size() + 8 * (int64_t{width} + 32) * (rows + 32));
  stbi_uc* pixels = stbi_load_from_memory(bytes, size, &width, &height, nullptr, 3);
  if (pixels == nullptr) {
    const char* reason = stbi_failure_reason();
    fail(ErrorCode::InvalidArgument, "the image is damaged or truncated ({})",
         reason != nullptr ? reason : "no details");
  }
  return Tensor::view(DataType::UInt8, {height, width, 3}, pixels,
                      std::shared_ptr<void>(pixels, stbi_image_free));
}

Tensor decode_webp(std::string_view file, int64_t max_pixels) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(bytes, file.size(), &features) != VP8_STATUS_OK) {
    fail(ErrorCode::InvalidArgument, "the WebP's header is damaged");
  }
  if (features.has_animation != 0) fail(ErrorCode::InvalidArgument, "the WebP is an animation");
  check_pixel_count(features.width, features.height, max_pixels);
  Tensor image(DataType::UInt8, {features.height, features.width, 3});
  if (WebPDecodeRGBInto(bytes, file.size(), image.values<uint8_t>().data(), image.size(),
                        features.width * 3) == nullptr) {
    fail(ErrorCode::InvalidArgument, "the WebP is damaged or truncated");
  }
  return image;
}

}  // namespace octet::vision
