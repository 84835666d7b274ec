// NumPy's .npy format: a magic string, a Python dictionary that describes the array, the elements.

#include "runtime/formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string_view>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/platform/input_file.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionBytes = 2;

constexpr std::pair<std::string_view, DataType> kTypeCodes[] = {
    {"f2", DataType::Float16}, {"f4", DataType::Float32}, {"f8", DataType::Float64},
    {"i1", DataType::Int8},    {"i2", DataType::Int16},   {"i4", DataType::Int32},
    {"i8", DataType::Int64},   {"u1", DataType::UInt8},   {"u2", DataType::UInt16},
    {"u4", DataType::UInt32},  {"u8", DataType::UInt64},  {"b1", DataType::Bool},
    {"i1", DataType::Int4},    {"u1", DataType::UInt4}};

struct Header {
  DataType type = DataType::Undefined;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  uint64_t data_offset = 0;
};

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The dictionary's text from the value of `key` on.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t start = dictionary.find(key);
  if (start == std::string_view::npos) {
    fail(ErrorCode::InvalidArgument, "the header has no '{}'", key);
  }
  return skip(skip(dictionary.substr(start + key.size()), "'\""), ": ");
}

void parse_type(std::string_view text, Header& header) {
  if (text.starts_with('[')) fail(ErrorCode::Unsupported, "structured arrays are not supported");
  text = skip(text, "'\"");
  text = text.substr(0, text.find_first_of("'\""));
  header.big_endian = text.starts_with('>');
  for (const auto& [code, type] : kTypeCodes) {
    if (code != skip(text, "<>|=")) continue;
    header.type = type;
    return;
  }
  fail(ErrorCode::Unsupported, "dtype '{}' is not supported; save real numbers or booleans",
       text.substr(0, 16));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  // Python 2 wrote long integers with an L.
  for (text = skip(text, "( "); !text.starts_with(')'); text = skip(text, "L, ")) {
    int64_t dim = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), dim);
    if (error != std::errc()) fail(ErrorCode::InvalidArgument, "the header's shape is malformed");
    shape.push_back(dim);
    text.remove_prefix(end - text.data());
  }
  shape.elements();
  return shape;
}

// Reads memory as `InputFile` reads a file.
struct Memory {
  std::string_view bytes;

  uint64_t size() const { return bytes.size(); }
  std::string read(uint64_t offset, uint64_t length) const {
    return std::string(bytes.substr(offset, length));
  }
};

Header read_header(const auto& file) {
  const size_t length_offset = kMagic.size() + kVersionBytes;
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), length_offset + 4));
  if (start.starts_with("PK")) {
    fail(ErrorCode::InvalidArgument, "this is a .npz or other zip archive, not a .npy file");
  }
  if (!start.starts_with(kMagic) || start.size() < length_offset + 4) {
    fail(ErrorCode::InvalidArgument, "this is not a .npy file");
  }
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) {
    fail(ErrorCode::Unsupported, "version {} of the .npy format is not supported", version);
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &start[length_offset], length_bytes);
  Header header;
  header.data_offset = length_offset + length_bytes + length;
  if (header.data_offset > file.size()) fail(ErrorCode::InvalidArgument, "the header is truncated");

  const std::string dictionary = file.read(length_offset + length_bytes, length);
  parse_type(value_of(dictionary, "descr"), header);
  header.fortran_order = value_of(dictionary, "fortran_order").starts_with("True");
  header.shape = parse_shape(value_of(dictionary, "shape"));
  return header;
}

// The elements of `source` lie with the first axis varying fastest.
Tensor to_row_major(const Tensor& source) {
  const Shape& shape = source.shape();
  const size_t width = element_size(source.type());
  Tensor result(source.type(), shape);
  for (size_t from = 0; from < source.size(); ++from) {
    size_t rest = from;
    size_t to = 0;
    for (const int64_t dim : shape) {
      to = to * dim + rest % dim;
      rest /= dim;
    }
    std::memcpy(static_cast<char*>(result.data()) + to * width,
                static_cast<const char*>(source.data()) + from * width, width);
  }
  return result;
}

Tensor to_native(Tensor tensor, const Header& header) {
  auto* bytes = static_cast<uint8_t*>(tensor.data());
  const size_t width = element_size(header.type);
  if (header.big_endian) {
    for (size_t i = 0; i < tensor.size(); ++i) {
      std::reverse(bytes + i * width, bytes + (i + 1) * width);
    }
  }
  if (header.type == DataType::Bool) {
    for (size_t i = 0; i < tensor.size(); ++i) bytes[i] = bytes[i] != 0;
  }
  return header.fortran_order ? to_row_major(tensor) : tensor;
}

std::string format_header(const Tensor& tensor) {
  const auto* entry = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                   [&](const auto& e) { return e.second == tensor.type(); });
  if (entry == std::end(kTypeCodes)) {
    fail(ErrorCode::InvalidArgument, "cannot save an undefined tensor");
  }
  std::string dims;
  for (const int64_t dim : tensor.shape()) dims += fmt::format("{}, ", dim);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 element_size(tensor.type()) == 1 ? '|' : '<', entry->first, dims);
  const auto prefix = static_cast<int64_t>(kMagic.size() + kVersionBytes + 2);
  const int64_t length = round_up(prefix + std::ssize(text) + 1, 64) - prefix;
  text.resize(length - 1, ' ');
  return fmt::format("{}\x01{}{}{}{}\n", kMagic, '\0', static_cast<char>(length),
                     static_cast<char>(length >> 8), text);
}

}  // namespace

Tensor load_npy(const std::filesystem::path& path) {
  const InputFile file(path);
  Header header;
  try {
    header = read_header(file);
  } catch (const Error& error) {
    fail_within(path.string(), error);
  }
  return to_native(file.read_tensor(header.data_offset, header.type, header.shape), header);
}

Tensor parse_npy(std::string_view bytes) {
  const Header header = read_header(Memory{bytes});
  bytes.remove_prefix(header.data_offset);
  if (static_cast<uint64_t>(header.shape.elements()) > bytes.size() / element_size(header.type)) {
    fail(ErrorCode::InvalidArgument, "the array is truncated");
  }
  return to_native(Tensor::view(header.type, header.shape, bytes.data()).clone(), header);
}

void write_npy(AtomicFile& file, const Tensor& tensor) {
  if (tensor.type() == DataType::BFloat16) {  // NumPy has no such type.
    return write_npy(file, make_tensor(tensor.shape(), to_floats(tensor)));
  }
  file.write(format_header(tensor));
  file.write({static_cast<const char*>(tensor.data()), tensor.size_bytes()});
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  AtomicFile file(path);
  write_npy(file, tensor);
  file.commit();
}

}  // namespace octet
