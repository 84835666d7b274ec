// Tensors, and the descriptions of their types and shapes.

#include <algorithm>

#include "objects.h"

namespace octet::ortapi {
namespace {

using Info = OrtTensorTypeAndShapeInfo;

// Both number the element types as ONNX does.
DataType from_ort(ONNXTensorElementDataType type) { return static_cast<DataType>(type); }
ONNXTensorElementDataType to_ort(DataType type) {
  return static_cast<ONNXTensorElementDataType>(type);
}

/// A tensor of the caller's type and shape, which has no memory yet.
Tensor outline(ONNXTensorElementDataType type, const int64_t* dims, size_t rank) {
  require_shared_layout(from_ort(type));
  return Tensor::view(from_ort(type), Shape(array_of(dims, rank, "the shape")), nullptr);
}

Tensor over_memory(const Tensor& outline, void* data, size_t bytes) {
  if (data == nullptr) bytes = 0;
  if (bytes < outline.size_bytes()) {
    refuse(ORT_INVALID_ARGUMENT, "{} {} takes {} bytes, but the memory has {}",
           to_string(outline.type()), to_string(outline.shape()), outline.size_bytes(), bytes);
  }
  return Tensor::view(outline.type(), outline.shape(), data);
}

OrtMemoryInfo memory_of(const OrtAllocator& allocator) {
  const OrtMemoryInfo& info = required(allocator.Info(&allocator), "the allocator's memory info");
  require_cpu(info);
  return info;
}

/// The same tensor, whose last copy gives `data` back to the allocator.
Tensor owning(const Tensor& tensor, Allocated<void> data) {
  const void* address = data.get();
  return Tensor::view(tensor.type(), tensor.shape(), address, std::move(data));
}

const Tensor& tensor_of(const OrtValue& value) {
  if (!value.tensor.defined()) refuse(ORT_INVALID_ARGUMENT, "the value holds no tensor yet");
  return value.tensor;
}

void* data_of(const OrtValue& value) { return const_cast<void*>(tensor_of(value).data()); }

void* element_at(const OrtValue& value, std::span<const int64_t> place) {
  const Shape& shape = tensor_of(value).shape();
  const auto inside = [](int64_t index, int64_t size) { return 0 <= index && index < size; };
  if (!std::ranges::equal(place, shape, inside)) {
    refuse(ORT_INVALID_ARGUMENT, "the location is not inside a tensor of shape {}",
           to_string(shape));
  }
  size_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + place[axis];
  return static_cast<std::byte*>(data_of(value)) + offset * element_size(value.tensor.type());
}

Info info_of(const OrtValue& value) {
  const Tensor& tensor = tensor_of(value);
  return {{"", tensor.type(), tensor.shape(), std::vector<std::string>(tensor.shape().size())}};
}

/// A tensor of unknown rank has the dimensions of a scalar, as in ONNX Runtime.
Shape dimensions_of(const Info& info) { return info.spec.shape.value_or(Shape()); }

void add_creation(OrtApi& api) {
  api.CreateTensorAsOrtValue = checked([](OrtAllocator& allocator, const int64_t* dims, size_t rank,
                                          ONNXTensorElementDataType type, OrtValue*& out) {
    OrtMemoryInfo memory = memory_of(allocator);
    const Tensor tensor = outline(type, dims, rank);
    out = new OrtValue{owning(tensor, allocate<std::byte>(allocator, tensor.size_bytes())),
                       std::move(memory)};
  });
  api.CreateTensorWithDataAsOrtValue =
      checked([](const OrtMemoryInfo& memory, void* data, size_t bytes, const int64_t* dims,
                 size_t rank, ONNXTensorElementDataType type, OrtValue*& out) {
        require_cpu(memory);
        out = new OrtValue{over_memory(outline(type, dims, rank), data, bytes), memory};
      });
#if ORT_API_VERSION >= 22
  api.CreateTensorWithDataAndDeleterAsOrtValue =
      checked([](OrtAllocator& deleter, void* data, size_t bytes, const int64_t* dims, size_t rank,
                 ONNXTensorElementDataType type, OrtValue*& out) {
        OrtMemoryInfo memory = memory_of(deleter);
        const Tensor tensor = over_memory(outline(type, dims, rank), data, bytes);
        out = new OrtValue{owning(tensor, {data, {&deleter}}), std::move(memory)};
      });
#endif
  api.ReleaseValue = release;
}

void add_access(OrtApi& api) {
  api.IsTensor = api.HasValue =
      checked([](const OrtValue& value, int& out) { out = value.tensor.defined(); });
  api.IsSparseTensor = checked([](const OrtValue&, int& out) { out = 0; });
  api.GetValueType = checked([](const OrtValue& value, ONNXType& out) {
    out = value.tensor.defined() ? ONNX_TYPE_TENSOR : ONNX_TYPE_UNKNOWN;
  });
  api.GetTensorMutableData = checked([](OrtValue& value, void*& out) { out = data_of(value); });
  api.TensorAt = checked([](OrtValue& value, const int64_t* place, size_t rank, void*& out) {
    out = element_at(value, array_of(place, rank, "the location"));
  });
  api.GetTensorMemoryInfo =
      checked([](const OrtValue& value, const OrtMemoryInfo*& out) { out = &value.memory; });
  api.GetTensorTypeAndShape =
      checked([](const OrtValue& value, Info*& out) { out = new Info(info_of(value)); });
  api.GetTypeInfo = checked(
      [](const OrtValue& value, OrtTypeInfo*& out) { out = new OrtTypeInfo{info_of(value)}; });
#if ORT_API_VERSION >= 23
  api.GetTensorData =
      checked([](const OrtValue& value, const void*& out) { out = data_of(value); });
  api.GetTensorSizeInBytes =
      checked([](const OrtValue& value, size_t& out) { out = tensor_of(value).size_bytes(); });
#endif
#if ORT_API_VERSION >= 24
  api.GetTensorElementTypeAndShapeDataReference =
      checked([](const OrtValue& value, ONNXTensorElementDataType& type, const int64_t*& dims,
                 size_t& rank) {
        const Tensor& tensor = tensor_of(value);
        type = to_ort(tensor.type());
        rank = tensor.shape().size();
        dims = rank > 0 ? tensor.shape().begin() : nullptr;
      });
#endif
}

void add_type_info(OrtApi& api) {
  api.GetOnnxTypeFromTypeInfo =
      checked([](const OrtTypeInfo&, ONNXType& out) { out = ONNX_TYPE_TENSOR; });
  api.CastTypeInfoToTensorInfo =
      checked([](const OrtTypeInfo& type, const Info*& out) { out = &type.tensor; });
  const auto is_not_one =
      checked([](const OrtTypeInfo&, auto out) { required(out.pointer, "out") = nullptr; });
  api.CastTypeInfoToMapTypeInfo = is_not_one;
  api.CastTypeInfoToSequenceTypeInfo = is_not_one;
  api.CastTypeInfoToOptionalTypeInfo = is_not_one;
  api.ReleaseTypeInfo = release;
}

void add_shape_info(OrtApi& api) {
  api.GetTensorElementType = checked(
      [](const Info& info, ONNXTensorElementDataType& out) { out = to_ort(info.spec.type); });
  api.GetDimensionsCount =
      checked([](const Info& info, size_t& out) { out = dimensions_of(info).size(); });
  api.GetDimensions = checked([](const Info& info, int64_t* out, size_t room) {
    const Shape dims = dimensions_of(info);
    const auto target = array_of(out, std::min(room, dims.size()), "the array for dimensions");
    std::copy_n(dims.begin(), target.size(), target.begin());
  });
  api.GetSymbolicDimensions = checked([](const Info& info, const char** out, size_t room) {
    const std::vector<std::string>& names = info.spec.dim_names;
    const auto target = array_of(out, std::min(room, names.size()), "the array for names");
    for (size_t axis = 0; axis < target.size(); ++axis) target[axis] = names[axis].c_str();
  });
  api.GetTensorShapeElementCount = checked([](const Info& info, size_t& out) {
    const Shape dims = dimensions_of(info);
    out = std::ranges::any_of(dims, [](int64_t size) { return size < 0; }) ? -1 : dims.elements();
  });
#if ORT_API_VERSION >= 24
  api.TensorTypeAndShape_HasShape = [](const Info* info) noexcept {
    return info != nullptr && info->spec.shape.has_value();
  };
#endif

  api.CreateTensorTypeAndShapeInfo = checked([](Info*& out) {
    out = new Info{{"", DataType::Float32, std::nullopt, {}}};
  });
  api.SetTensorElementType =
      checked([](Info& info, ONNXTensorElementDataType type) { info.spec.type = from_ort(type); });
  api.SetDimensions = checked([](Info& info, const int64_t* dims, size_t rank) {
    info.spec.shape = Shape(array_of(dims, rank, "the shape"));
    info.spec.dim_names.resize(rank);
  });
  api.SetSymbolicDimensions = checked([](Info& info, const char** names, size_t count) {
    Shape dims = dimensions_of(info);
    dims.resize(std::max(dims.size(), count), -1);
    info.spec.shape = dims;
    info.spec.dim_names.assign(dims.size(), "");
    std::ranges::transform(array_of(names, count, "the array of names"),
                           info.spec.dim_names.begin(),
                           [](const char* name) { return &required(name, "a dimension's name"); });
  });
  api.ReleaseTensorTypeAndShapeInfo = release;
}

}  // namespace

void require_shared_layout(DataType type) {
  if (type == DataType::Int4 || type == DataType::UInt4) {
    refuse(ORT_NOT_IMPLEMENTED, "inputs and outputs of {} are not implemented", to_string(type));
  }
  if (type == from_ort(ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)) {
    refuse(ORT_NOT_IMPLEMENTED, "tensors of strings are not implemented");
  }
  if (element_size(type) == 0) {
    refuse(ORT_NOT_IMPLEMENTED, "tensors of ONNX's element type {} are not implemented",
           static_cast<int>(type));
  }
}

void add_values(OrtApi& api) {
  add_creation(api);
  add_access(api);
  add_type_info(api);
  add_shape_info(api);
}

}  // namespace octet::ortapi
