#pragma once

#include <octet/export.h>
#include <octet/shape.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace octet {

/// Element types, numbered as in ONNX. A 4-bit element takes a whole byte in memory.
enum class DataType : int32_t {
  Undefined = 0,
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  UInt4 = 21,
  Int4 = 22,
};

/// Bytes for one element in memory; 0 for `Undefined`.
OCTET_API size_t element_size(DataType type);

/// NumPy's spelling, such as "float32".
OCTET_API std::string to_string(DataType type);

/// The `DataType` of a C++ type.
template <typename T>
inline constexpr DataType kDataTypeOf = DataType::Undefined;
// clang-format off
template <> inline constexpr DataType kDataTypeOf<float> = DataType::Float32;
template <> inline constexpr DataType kDataTypeOf<double> = DataType::Float64;
template <> inline constexpr DataType kDataTypeOf<bool> = DataType::Bool;
template <> inline constexpr DataType kDataTypeOf<int8_t> = DataType::Int8;
template <> inline constexpr DataType kDataTypeOf<int16_t> = DataType::Int16;
template <> inline constexpr DataType kDataTypeOf<int32_t> = DataType::Int32;
template <> inline constexpr DataType kDataTypeOf<int64_t> = DataType::Int64;
template <> inline constexpr DataType kDataTypeOf<uint8_t> = DataType::UInt8;
template <> inline constexpr DataType kDataTypeOf<uint16_t> = DataType::UInt16;
template <> inline constexpr DataType kDataTypeOf<uint32_t> = DataType::UInt32;
template <> inline constexpr DataType kDataTypeOf<uint64_t> = DataType::UInt64;
// clang-format on

/// A handle to a dense row-major array. Copies share the elements; `clone` duplicates them.
class OCTET_API Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;

  /// A new tensor of zeros.
  Tensor(DataType type, const Shape& shape);

  /// Wraps the caller's memory without copying it. The memory must outlive every copy of the
  /// handle, unless `owner` keeps it alive. octet never writes to a tensor given as an input,
  /// unless it is given as a result too: see `Session::run`.
  static Tensor view(DataType type, const Shape& shape, const void* data,
                     std::shared_ptr<const void> owner = nullptr);

  template <typename T>
  static Tensor view(const T* data, const Shape& shape) {
    static_assert(kDataTypeOf<T> != DataType::Undefined);
    return view(kDataTypeOf<T>, shape, data);
  }

  bool defined() const { return type_ != DataType::Undefined; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// The number of elements.
  size_t size() const { return size_; }
  size_t size_bytes() const { return size_ * element_size(type_); }

  void* data() { return data_; }
  const void* data() const { return data_; }

  /// The elements. Throws unless `T` is the tensor's type (or the byte that holds a 4-bit one).
  template <typename T>
  std::span<T> values() {
    require_type(kDataTypeOf<T>);
    return {static_cast<T*>(data_), size_};
  }
  template <typename T>
  std::span<const T> values() const {
    require_type(kDataTypeOf<T>);
    return {static_cast<const T*>(data_), size_};
  }

  Tensor clone() const;
  /// The same elements, shared, under another shape of the same size.
  Tensor reshaped(const Shape& shape) const;

 private:
  void require_type(DataType type) const;

  DataType type_ = DataType::Undefined;
  Shape shape_;
  size_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The inputs of one run, in any order.
using Feeds = std::vector<NamedTensor>;

/// Reads a NumPy `.npy` file.
OCTET_API Tensor load_npy(const std::filesystem::path& path);

/// Writes a NumPy `.npy` file atomically.
OCTET_API void save_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace octet
