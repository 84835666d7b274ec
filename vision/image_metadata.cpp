#include <algorithm>
#include <bit>
#include <bitset>
#include <cstdint>
#include <optional>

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

constexpr uint8_t kBaselineFrame = 0xC0;
constexpr uint8_t kExtendedFrame = 0xC1;
constexpr uint8_t kProgressiveFrame = 0xC2;
constexpr uint8_t kHuffmanTables = 0xC4;
constexpr uint8_t kEndOfImage = 0xD9;
constexpr uint8_t kStartOfScan = 0xDA;
constexpr uint8_t kMetadataSegment = 0xE1;
constexpr uint8_t kAdobeSegment = 0xEE;
constexpr std::string_view kExifHeader = "Exif\0\0"sv;
constexpr std::string_view kXmpHeader = "http://ns.adobe.com/xap/1.0/\0"sv;

size_t read_byte(std::string_view bytes, size_t offset) {
  return read_unsigned(bytes, offset, 1, std::endian::big);
}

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

/// What a JPEG's segments say about who can decode it.
class JpegSurvey {
 public:
  explicit JpegSurvey(std::string_view file) {
    JpegSegments segments(file);
    while (segments.next()) add(segments.marker, segments.payload);
    has_end_ = segments.marker == kEndOfImage;
  }

  Decoder decoder() const {
    // Each scan costs a pass over the whole image, and encoders write about ten.
    constexpr int kMaxScans = 500;
    // Only in a single scan can a decoder tell that nothing but the end marker is missing.
    if (!has_end_ && !(is_sequential_ && scans_ == 1 && scanned_components_ == components_)) {
      fail(ErrorCode::InvalidArgument, "the JPEG is truncated");
    }
    if (!tables_fit_) fail(ErrorCode::InvalidArgument, "the JPEG has a damaged Huffman table");
    if (scans_ == 0 || scans_ > kMaxScans) {
      fail(ErrorCode::InvalidArgument, "the JPEG has {} scans, not 1 to {}", scans_, kMaxScans);
    }
    // Without Adobe's word, stb_image takes four components for Y, Cb, Cr and alpha.
    const bool has_unnamed_inks = components_ == 4 && !names_inks_;
    return !has_end_ || lacks_tables_ || has_unnamed_inks ? Decoder::Libjpeg : Decoder::Stb;
  }

 private:
  void add(uint8_t marker, std::string_view payload) {
    if (marker == kHuffmanTables) add_tables(payload);
    if (marker == kStartOfScan) add_scan(payload);
    if (marker == kBaselineFrame || marker == kExtendedFrame || marker == kProgressiveFrame) {
      is_sequential_ = marker != kProgressiveFrame;
      components_ = read_byte(payload, 5);
    }
    if (marker == kAdobeSegment && payload.starts_with("Adobe\0"sv) && payload.size() >= 12) {
      names_inks_ = payload[11] == 0 || payload[11] == 2;  // CMYK or YCCK.
    }
  }

  /// stb_image before 2.28 trusts a table's count of codes, and writes past its arrays.
  void add_tables(std::string_view tables) {
    constexpr size_t kHeader = 17;
    while (!tables.empty()) {
      size_t codes = 0;
      for (const char count : slice(tables, 1, kHeader - 1)) codes += static_cast<uint8_t>(count);
      tables_fit_ &= codes <= 256 && kHeader + codes <= tables.size();
      tables_.set(read_byte(tables, 0));
      tables = slice(tables, kHeader + codes);
    }
  }

  /// Motion JPEG frames use the standard's example tables without defining them.
  void add_scan(std::string_view header) {
    constexpr size_t kAcClass = 0x10;
    ++scans_;
    scanned_components_ = read_byte(header, 0);
    lacks_tables_ |= tables_.none();
    for (size_t i = 0; i < scanned_components_ && is_sequential_; ++i) {
      const size_t choice = read_byte(header, 2 + 2 * i);
      lacks_tables_ |= !tables_[choice >> 4] || !tables_[kAcClass | (choice & 15)];
    }
  }

  std::bitset<256> tables_;  ///< Those defined so far, by class and number.
  size_t components_ = 0;
  size_t scanned_components_ = 0;
  int scans_ = 0;
  bool is_sequential_ = false;
  bool has_end_ = false;
  bool names_inks_ = false;
  bool tables_fit_ = true;
  bool lacks_tables_ = false;
};

void check_bmp(std::string_view file) {
  const auto field = [file](size_t at) { return read_unsigned(file, at, 4, std::endian::little); };
  if (field(2) > file.size()) fail(ErrorCode::InvalidArgument, "the BMP is truncated");
  constexpr size_t kPlain = 0;
  constexpr size_t kBitFields = 3;
  const size_t compression = field(14) >= 40 ? field(30) : kPlain;
  if (compression != kPlain && compression != kBitFields) {
    fail(ErrorCode::InvalidArgument,
         "the BMP is compressed with {}, which octet does not read; save it as PNG",
         compression < kBitFields ? "run-length coding (RLE)"
                                  : fmt::format("method {}", compression));
  }
}

struct Metadata {
  std::string_view exif;
  std::string_view xmp;
};

Metadata jpeg_metadata(std::string_view file) {
  Metadata found;
  for (JpegSegments segments(file); segments.next() && segments.marker != kStartOfScan;) {
    if (segments.marker != kMetadataSegment) continue;
    const std::string_view payload = segments.payload;
    if (payload.starts_with(kExifHeader) && found.exif.empty()) found.exif = payload;
    if (payload.starts_with(kXmpHeader)) found.xmp = payload;
  }
  return found;
}

Metadata png_metadata(std::string_view file) {
  Metadata found;
  for (std::string_view rest = slice(file, 8); !rest.empty();) {
    const size_t size = read_unsigned(rest, 0, 4, std::endian::big);
    const std::string_view payload = slice(rest, 8, size);
    if (slice(rest, 4, 4) == "eXIf") found.exif = payload;
    if (payload.starts_with("XML:com.adobe.xmp\0"sv)) found.xmp = payload;
    rest = slice(rest, 12 + size);
  }
  return found;
}

Metadata webp_metadata(std::string_view file) {
  Metadata found;
  for (std::string_view rest = slice(file, 12); !rest.empty();) {
    const size_t size = read_unsigned(rest, 4, 4, std::endian::little);
    if (rest.starts_with("EXIF")) found.exif = slice(rest, 8, size);
    if (rest.starts_with("XMP ")) found.xmp = slice(rest, 8, size);
    rest = slice(rest, 8 + size + size % 2);
  }
  return found;
}

/// XMP is XML, in which the orientation is an attribute or an element.
int xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  std::string_view rest = slice(slice(xmp, xmp.find(kName)), kName.size());
  rest = slice(rest, rest.find_first_not_of("=>\"' \t\r\n"));
  return rest.find_first_of("12345678") == 0 ? rest[0] - '0' : 1;
}

/// EXIF data is a TIFF file, and the orientation is a tag in its first directory.
std::optional<int> orientation_tag(std::string_view exif) {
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
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return std::nullopt;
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

Decoder choose_decoder(ImageFormat format, std::string_view file) {
  if (format == ImageFormat::Jpeg) return JpegSurvey(file).decoder();
  if (format == ImageFormat::Bmp) check_bmp(file);
  return format == ImageFormat::WebP ? Decoder::Libwebp : Decoder::Stb;
}

int exif_orientation(ImageFormat format, std::string_view file) {
  Metadata metadata;
  if (format == ImageFormat::Jpeg) metadata = jpeg_metadata(file);
  if (format == ImageFormat::Png) metadata = png_metadata(file);
  if (format == ImageFormat::WebP) metadata = webp_metadata(file);
  return orientation_tag(metadata.exif).value_or(xmp_orientation(metadata.xmp));
}

}  // namespace octet::vision
