// A .npz file is a zip archive of .npy files. Its directory is at the end.

#include "data/npz.h"

#include <array>
#include <climits>
#include <cstring>

#include "runtime/formats/npy.h"
#include "vision/codecs.h"
#include "vision/parse_file.h"

namespace octet::vision {
namespace {

constexpr std::string_view kEndOfDirectory = "PK\5\6";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kSuffix = ".npy";
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;

[[noreturn]] void fail_damaged() {
  fail(ErrorCode::InvalidArgument, "the .npz archive is damaged or truncated");
}

std::string_view part(std::string_view bytes, uint64_t offset, uint64_t length) {
  if (offset > bytes.size() || length > bytes.size() - offset) fail_damaged();
  return bytes.substr(offset, length);
}

uint64_t number(std::string_view bytes, uint64_t offset, size_t length) {
  uint64_t value = 0;
  std::memcpy(&value, part(bytes, offset, length).data(), length);
  return value;
}

uint32_t crc32(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = (crc >> 8) ^ kTable[(crc ^ static_cast<uint8_t>(byte)) & 255];
  return ~crc;
}

struct Member {
  std::string_view name;
  uint64_t method;
  uint64_t checksum;
  uint64_t stored_size;
  uint64_t size;
  uint64_t header;
};

std::vector<Member> read_directory(std::string_view file) {
  const size_t end = file.rfind(kEndOfDirectory);
  if (!file.starts_with("PK")) fail(ErrorCode::InvalidArgument, "this is not a .npz file");
  if (end == std::string_view::npos) fail_damaged();
  std::vector<Member> members;
  uint64_t at = number(file, end + 16, 4);
  uint64_t total = 0;
  for (uint64_t left = number(file, end + 10, 2); left > 0; --left) {
    if (part(file, at, 4) != kDirectoryEntry) fail_damaged();
    const auto field = [&](uint64_t offset, size_t bytes) {
      return number(file, at + offset, bytes);
    };
    members.push_back({part(file, at + 46, field(28, 2)), field(10, 2), field(16, 4), field(20, 4),
                       field(24, 4), field(42, 4)});
    total += members.back().size;
    if (total > INT_MAX) fail(ErrorCode::LimitExceeded, "its arrays hold more than 2 GB");
    at += 46 + field(28, 2) + field(30, 2) + field(32, 2);
  }
  return members;
}

std::string extract(std::string_view file, const Member& member) {
  const uint64_t start = member.header + 30 + number(file, member.header + 26, 2) +
                         number(file, member.header + 28, 2);
  const std::string_view stored = part(file, start, member.stored_size);
  if (member.method != kStored && member.method != kDeflated) {
    fail(ErrorCode::Unsupported, "it is compressed by zip method {}, not deflate", member.method);
  }
  // The decoder looks a few bytes past the end of the stream, and the directory follows it.
  std::string bytes =
      member.method == kStored ? std::string(stored) : inflate(file.substr(start), member.size);
  if (bytes.size() != member.size || crc32(bytes) != member.checksum) fail_damaged();
  return bytes;
}

}  // namespace

Feeds load_npz(const std::filesystem::path& path) {
  return parse_file(path, INT_MAX, [](std::string_view file) {
    Feeds arrays;
    for (const Member& member : read_directory(file)) {
      if (!member.name.ends_with(kSuffix)) continue;
      const std::string key(member.name.substr(0, member.name.size() - kSuffix.size()));
      try {
        arrays.push_back({key, parse_npy(extract(file, member))});
      } catch (const Error& error) {
        fail_within(fmt::format("array '{}'", key), error);
      }
    }
    return arrays;
  });
}

}  // namespace octet::vision
