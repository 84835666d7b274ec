// A .npz file is a zip archive of .npy files.

#include "data/npz.h"

#include <zip.h>

#include <array>
#include <climits>
#include <memory>

#include "runtime/formats/npy.h"
#include "vision/parse_file.h"

namespace octet::vision {
namespace {

constexpr std::string_view kSuffix = ".npy";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

[[noreturn]] void fail_damaged() {
  fail(ErrorCode::InvalidArgument, "the .npz archive is damaged or truncated");
}

/// `file` must outlive the result.
Archive open_archive(std::string_view file) {
  if (!file.starts_with("PK")) fail(ErrorCode::InvalidArgument, "this is not a .npz file");
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, nullptr);
  Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(source);
    fail_damaged();
  }
  return archive;
}

std::vector<zip_stat_t> list_arrays(zip_t* archive) {
  std::vector<zip_stat_t> members(zip_get_num_entries(archive, 0));
  uint64_t room = INT_MAX;
  for (size_t i = 0; i < members.size(); ++i) {
    if (zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &members[i]) != 0) fail_damaged();
    if (members[i].size > room) fail(ErrorCode::LimitExceeded, "its arrays hold more than 2 GB");
    room -= members[i].size;
  }
  std::erase_if(members, [](const zip_stat_t& member) {
    return !std::string_view(member.name).ends_with(kSuffix);
  });
  return members;
}

std::string extract(zip_t* archive, const zip_stat_t& member) {
  // NumPy writes no others, and libzip's choice of them depends on how it was built.
  if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
    fail(ErrorCode::Unsupported, "it is compressed by zip method {}, not deflate",
         member.comp_method);
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream(
      zip_fopen_index(archive, member.index, 0), zip_fclose);
  if (!stream) fail(ErrorCode::InvalidArgument, "it cannot be opened: {}", zip_strerror(archive));
  // The stated size may be false, so memory grows only with the data, and only up to that size.
  // The read that meets the end checks the CRC.
  std::string bytes;
  std::array<char, 16 << 10> block;
  while (const zip_int64_t count = zip_fread(stream.get(), block.data(), block.size())) {
    if (count < 0 || bytes.size() + count > member.size) fail_damaged();
    bytes.append(block.data(), count);
  }
  if (bytes.size() != member.size) fail_damaged();
  return bytes;
}

}  // namespace

Feeds load_npz(const std::filesystem::path& path, const ArrayFilter& is_wanted) {
  return parse_file(path, INT_MAX, [&](std::string_view file) {
    const Archive archive = open_archive(file);
    Feeds arrays;
    const std::vector<zip_stat_t> members = list_arrays(archive.get());
    for (const zip_stat_t& member : members) {
      const std::string_view name = member.name;
      const std::string key(name.substr(0, name.size() - kSuffix.size()));
      if (is_wanted && !is_wanted(key, members.size())) continue;
      try {
        arrays.push_back({key, parse_npy(extract(archive.get(), member))});
      } catch (const Error& error) {
        fail_within(fmt::format("array '{}'", key), error);
      }
    }
    return arrays;
  });
}

}  // namespace octet::vision
