#include <algorithm>
#include <bit>
#include <cstdint>

#include "runtime/fail.h"
#include "vision/image_file.h"

namespace octet::vision {
namespace {

using namespace std::string_view_literals;

/// Whatever part of [offset, offset + size) exists.
std::string_view slice(std::string_view bytes, size_t offset, size_t size = SIZE_MAX) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

/// An unsigned number of `size` bytes; 0 if it runs past the end.
size_t read_unsigned(std::string_view bytes, size_t offset, size_t size, std::endian order) {
  const std::string_view field = slice(bytes, offset, size);
  if (field.size() < size) return 0;
  size_t value = 0;
  for (size_t i = 0; i < size; ++i) {
    value = value << 8 | static_cast<uint8_t>(field[order == std::endian::big ? i : size - 1 - i]);
  }
  return value;
}

constexpr uint8_t kHuffmanTables = 0xC4;
constexpr uint8_t kEndOfImage = 0xD9;
constexpr uint8_t kStartOfScan = 0xDA;
constexpr uint8_t kExifSegment = 0xE1;
constexpr std::string_view kExifHeader = "Exif\0\0"sv;

/// Steps through a JPEG's marker segments, skipping the coded data between them.
class JpegSegments {
 public:
  explicit JpegSegments(std::string_view file) : rest_(slice(file, 2)) {}

  /// False at the end of the image or of the file.
  bool next() {
    do {
      rest_ = slice(rest_, rest_.find('\xFF'));
      rest_ = slice(rest_, rest_.find_first_not_of('\xFF'));
      marker = rest_.empty() ? 0 : static_cast<uint8_t>(rest_[0]);
      if (rest_.empty() || marker == kEndOfImage) return false;
    } while (marker == 0 || (marker >= 0xD0 && marker <= 0xD7));  // Stuffing and restarts.
    const size_t size = read_unsigned(rest_, 1, 2, std::endian::big);
    payload = slice(slice(rest_, 1, size), 2);
    rest_ = slice(rest_, 1 + size);
    return true;
  }

  uint8_t marker = 0;
  std::string_view payload;

 private:
  std::string_view rest_;
};

/// stb_image before 2.28 trusts a table's count of codes, and writes past its arrays.
bool huffman_tables_fit(std::string_view tables) {
  constexpr size_t kHeader = 17;
  while (!tables.empty()) {
    size_t codes = 0;
    for (const char count : slice(tables, 1, kHeader - 1)) codes += static_cast<uint8_t>(count);
    if (codes > 256 || kHeader + codes > tables.size()) return false;
    tables.remove_prefix(kHeader + codes);
  }
  return true;
}

void check_jpeg(std::string_view file) {
  // Each scan costs a pass over the whole image, and encoders write about ten.
  constexpr int kMaxScans = 500;
  int scans = 0;
  bool tables_fit = true;
  JpegSegments segments(file);
  while (segments.next()) {
    if (segments.marker == kStartOfScan) ++scans;
    if (segments.marker == kHuffmanTables) tables_fit &= huffman_tables_fit(segments.payload);
  }
  if (segments.marker != kEndOfImage) fail(ErrorCode::InvalidArgument, "the JPEG is truncated");
  if (!tables_fit) fail(ErrorCode::InvalidArgument, "the JPEG has a damaged Huffman table");
  if (scans == 0 || scans > kMaxScans) {
    fail(ErrorCode::InvalidArgument, "the JPEG has {} scans, not 1 to {}", scans, kMaxScans);
  }
}

std::string_view jpeg_exif(std::string_view file) {
  for (JpegSegments segments(file); segments.next() && segments.marker != kStartOfScan;) {
    if (segments.marker == kExifSegment && segments.payload.starts_with(kExifHeader)) {
      return segments.payload;
    }
  }
  return {};
}

std::string_view png_exif(std::string_view file) {
  for (std::string_view rest = slice(file, 8); !rest.empty();) {
    const size_t size = read_unsigned(rest, 0, 4, std::endian::big);
    if (slice(rest, 4, 4) == "eXIf") return slice(rest, 8, size);
    rest = slice(rest, 12 + size);
  }
  return {};
}

std::string_view webp_exif(std::string_view file) {
  for (std::string_view rest = slice(file, 12); !rest.empty();) {
    const size_t size = read_unsigned(rest, 4, 4, std::endian::little);
    if (rest.starts_with("EXIF")) return slice(rest, 8, size);
    rest = slice(rest, 8 + size + size % 2);
  }
  return {};
}

/// EXIF data is a TIFF file, and the orientation is a tag in its first directory.
int orientation_tag(std::string_view exif) {
  constexpr size_t kOrientation = 0x0112;
  constexpr size_t kShort = 3;
  if (exif.starts_with(kExifHeader)) exif.remove_prefix(kExifHeader.size());
  const std::endian order = exif.starts_with("II") ? std::endian::little : std::endian::big;
  const std::string_view directory = slice(exif, read_unsigned(exif, 4, 4, order));
  const size_t entries = read_unsigned(directory, 0, 2, order);
  for (size_t i = 0; i < entries; ++i) {
    const std::string_view entry = slice(directory, 2 + 12 * i, 12);
    if (read_unsigned(entry, 0, 2, order) != kOrientation) continue;
    const size_t width = read_unsigned(entry, 2, 2, order) == kShort ? 2 : 4;
    const size_t value = read_unsigned(entry, 8, width, order);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

std::string_view describe_other_file(std::string_view file) {
  if (file.empty()) return "empty";
  if (file.starts_with("GIF8")) return "a GIF image";
  if (file.starts_with("II*\0"sv) || file.starts_with("MM\0*"sv)) return "a TIFF image";
  if (slice(file, 4, 4) == "ftyp") return "a HEIC or AVIF image";
  if (file.starts_with("version https://git-lfs")) return "a Git LFS pointer";
  if (file.starts_with("<")) return "HTML or XML";
  return "of an unknown kind";
}

}  // namespace

ImageFormat identify_image(std::string_view file) {
  if (file.starts_with("\xFF\xD8")) return ImageFormat::Jpeg;
  if (file.starts_with("\x89PNG")) return ImageFormat::Png;
  if (file.starts_with("RIFF") && slice(file, 8, 4) == "WEBP") return ImageFormat::WebP;
  if (file.starts_with("BM")) return ImageFormat::Bmp;
  fail(ErrorCode::InvalidArgument, "not a JPEG, PNG, WebP or BMP image: the file is {}",
       describe_other_file(file));
}

void check_structure(ImageFormat format, std::string_view file) {
  if (format == ImageFormat::Jpeg) check_jpeg(file);
  if (format == ImageFormat::Bmp && read_unsigned(file, 2, 4, std::endian::little) > file.size()) {
    fail(ErrorCode::InvalidArgument, "the BMP is truncated");
  }
}

int exif_orientation(ImageFormat format, std::string_view file) {
  switch (format) {
    case ImageFormat::Jpeg: return orientation_tag(jpeg_exif(file));
    case ImageFormat::Png: return orientation_tag(png_exif(file));
    case ImageFormat::WebP: return orientation_tag(webp_exif(file));
    case ImageFormat::Bmp: break;
  }
  return 1;
}

}  // namespace octet::vision
