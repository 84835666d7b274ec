#include <octet_onnx.pb.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/formats/onnx/readers.h"
#include "runtime/memory_budget.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX files are little-endian");

constexpr std::pair<int32_t, std::string_view> kUnsupportedTypes[] = {{8, "string"},
                                                                      {14, "complex64"},
                                                                      {15, "complex128"},
                                                                      {17, "float8e4m3fn"},
                                                                      {18, "float8e4m3fnuz"},
                                                                      {19, "float8e5m2"},
                                                                      {20, "float8e5m2fnuz"},
                                                                      {23, "float4e2m1"},
                                                                      {24, "float8e8m0"},
                                                                      {25, "uint2"},
                                                                      {26, "int2"}};

bool is_nibble(DataType type) { return type == DataType::Int4 || type == DataType::UInt4; }

void require_count(uint64_t found, uint64_t needed, std::string_view unit) {
  if (found != needed) {
    fail(ErrorCode::InvalidModel, "its shape needs {} {}, but its data has {}", needed, unit,
         found);
  }
}

Shape shape_of(const proto::TensorProto& message) {
  const Shape shape(std::span(message.dims().data(), message.dims().size()));
  if (std::ranges::any_of(shape, [](int64_t dim) { return dim < 0; })) {
    fail(ErrorCode::InvalidModel, "it has a negative dimension");
  }
  return shape;
}

// Keeps the low bytes of each number, which is how ONNX stores narrow types in wide fields.
template <typename Field>
Tensor take_field(Field& field, DataType type, const Shape& shape) {
  require_count(field.size(), shape.elements(), "elements");
  const size_t width = element_size(type);
  if (width == sizeof(typename Field::value_type) && !field.empty()) {
    const auto owner = std::make_shared<Charged<Field>>(field.size() * width, std::move(field));
    return Tensor::view(type, shape, owner->storage.data(), owner);
  }
  const Field numbers = std::move(field);
  Tensor tensor(type, shape);
  for (int i = 0; i < numbers.size(); ++i) {
    std::memcpy(static_cast<char*>(tensor.data()) + i * width, &numbers.Get(i), width);
  }
  return tensor;
}

Tensor take_inline(proto::TensorProto& message, DataType type, const Shape& shape) {
  if (!message.raw_data().empty()) {
    require_count(message.raw_data().size(), shape.elements() * element_size(type), "bytes");
    const auto owner = std::make_shared<Charged<std::string>>(
        message.raw_data().size(), std::move(*message.mutable_raw_data()));
    return Tensor::view(type, shape, owner->storage.data(), owner);
  }
  switch (type) {
    case DataType::Float32: return take_field(*message.mutable_float_data(), type, shape);
    case DataType::Float64: return take_field(*message.mutable_double_data(), type, shape);
    case DataType::Int64: return take_field(*message.mutable_int64_data(), type, shape);
    case DataType::UInt32:
    case DataType::UInt64: return take_field(*message.mutable_uint64_data(), type, shape);
    default: return take_field(*message.mutable_int32_data(), type, shape);
  }
}

Tensor unpack_nibbles(const Tensor& packed, DataType type, const Shape& shape) {
  Tensor tensor(type, shape);
  const auto* from = static_cast<const uint8_t*>(packed.data());
  auto* to = static_cast<int8_t*>(tensor.data());
  const int sign = type == DataType::Int4 ? 8 : 0;
  for (size_t i = 0; i < tensor.size(); ++i) {
    const int nibble = (from[i / 2] >> (i % 2 * 4)) & 15;
    to[i] = static_cast<int8_t>((nibble ^ sign) - sign);
  }
  return tensor;
}

uint64_t parse_size(const proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::InvalidModel, "the {} of its external data, '{}', is not a number of bytes",
         entry.key(), text);
  }
  return number;
}

bool is_inside(const fs::path& folder, const fs::path& file) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
             folder.end();
}

// In a Hugging Face cache, <repository>/snapshots/.../<name> links to <repository>/blobs/<etag>.
// That is the file, or else links on to blobs/<two digits>/<hash>, a store beside the repositories.
// `file` is where `name` ends. The folders' paths are not resolved, so they cannot be links.
bool is_cached_blob(const fs::path& model_folder, const fs::path& name, const fs::path& file) {
  std::error_code error;
  const fs::path folder = fs::canonical(name.parent_path(), error);
  const fs::path blobs =
      fs::canonical((folder / fs::read_symlink(name, error)).parent_path(), error);
  const fs::path repository = blobs.parent_path();
  if (blobs.filename() != "blobs" ||
      repository.filename().string().find("--") == std::string::npos ||
      !is_inside(repository / "snapshots", model_folder)) {
    return false;
  }
  const fs::path store = repository.parent_path() / "blobs";
  return file.parent_path() == blobs || (file.parent_path().parent_path() == store &&
                                         fs::exists(store / ".huggingface-shared-blobs", error));
}

// The name is looked up beside the model as it was given. After following links, the file must lie
// under that folder or under the real model's, or be a blob of the cache that holds the folder.
fs::path resolve_location(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail(ErrorCode::InvalidModel, "its external data has no valid location");
  }
  if (relative.is_relative() && *relative.begin() != "..") {
    std::error_code error;
    const fs::path folder = fs::absolute(model, error).parent_path();
    fs::path file = fs::canonical(folder / relative, error);
    if (error) {
      fail(ErrorCode::Io, "cannot read its external data {}: {}", (folder / relative).string(),
           error.message());
    }
    if (is_inside(fs::canonical(folder, error), file) ||
        is_inside(fs::canonical(model, error).parent_path(), file) ||
        is_cached_blob(fs::canonical(folder, error), folder / relative, file)) {
      return file;
    }
  }
  fail(ErrorCode::InvalidModel, "its external data '{}' lies outside the model's folder", location);
}

}  // namespace

DataType data_type_from_onnx(int32_t code) {
  const auto type = static_cast<DataType>(code);
  if (element_size(type) > 0) return type;
  if (code == 0) fail(ErrorCode::InvalidModel, "it has no element type");
  for (const auto& [number, name] : kUnsupportedTypes) {
    if (number == code) fail(ErrorCode::Unsupported, "{} tensors are not supported", name);
  }
  fail(ErrorCode::Unsupported, "element type {} is not supported", code);
}

size_t external_bytes(const proto::TensorProto& message) {
  if (message.data_location() != proto::TensorProto::EXTERNAL) return 0;
  return shape_of(message).elements() * element_size(data_type_from_onnx(message.data_type()));
}

Tensor densify(const Shape& shape, const Tensor& values, const Tensor& indices) {
  const auto count = static_cast<int64_t>(values.size());
  const bool flat = indices.shape() == Shape{count};
  if (!flat && indices.shape() != Shape{count, std::ssize(shape)}) {
    fail(ErrorCode::InvalidModel, "indices of shape {} do not fit {} values",
         to_string(indices.shape()), count);
  }
  Tensor dense(values.type(), shape);
  if (dense.size() == 0 && count > 0) fail(ErrorCode::InvalidModel, "it is empty, but has values");
  const Shape limits = flat ? Shape{shape.elements()} : shape;
  const size_t width = element_size(values.type());
  size_t next = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    size_t position = 0;
    for (const int64_t limit : limits) {
      const double index = number_at(indices, next++);
      if (!(index >= 0 && index < static_cast<double>(limit))) {
        fail(ErrorCode::InvalidModel, "index {} is out of range for a size of {}", index, limit);
      }
      position = position * limit + static_cast<size_t>(index);
    }
    std::memcpy(static_cast<char*>(dense.data()) + position * width,
                static_cast<const char*>(values.data()) + i * width, width);
  }
  return dense;
}

Tensor TensorReader::take(proto::TensorProto& message) {
  const DataType type = data_type_from_onnx(message.data_type());
  if (message.has_segment()) fail(ErrorCode::Unsupported, "tensor segments are not supported");
  const Shape shape = shape_of(message);
  const Shape stored = is_nibble(type) ? Shape{divide_up(shape.elements(), 2)} : shape;
  Tensor tensor = message.data_location() == proto::TensorProto::EXTERNAL
                      ? read_external(message, type, stored)
                      : take_inline(message, type, stored);
  if (type == DataType::Bool) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), tensor.size())) {
      byte = byte != 0;
    }
  }
  return is_nibble(type) ? unpack_nibbles(tensor, type, shape) : tensor;
}

Tensor TensorReader::read_external(const proto::TensorProto& message, DataType type,
                                   const Shape& shape) {
  std::string location;
  uint64_t offset = 0;
  for (const proto::StringStringEntryProto& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") {
      require_count(parse_size(entry), shape.elements() * element_size(type), "bytes");
    }
  }
  return open(location).read_tensor(offset, type, shape);
}

const InputFile& TensorReader::open(const std::string& location) {
  if (!model_) {
    fail(ErrorCode::Unsupported,
         "it is stored in the external file '{}', so the model must be loaded from its path",
         location);
  }
  if (!open_file_ || location != open_location_) {
    open_file_ = std::make_unique<InputFile>(resolve_location(*model_, location));
    open_location_ = location;
  }
  return *open_file_;
}

}  // namespace octet
