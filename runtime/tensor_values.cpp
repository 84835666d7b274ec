#include "runtime/tensor_values.h"

#include "runtime/fail.h"
#include "runtime/half.h"

namespace octet {
namespace {

template <typename T>
double read(const Tensor& tensor, size_t index) {
  return static_cast<double>(static_cast<const T*>(tensor.data())[index]);
}

}  // namespace

double number_at(const Tensor& tensor, size_t index) {
  if (index >= tensor.size()) {
    fail(ErrorCode::InvalidModel, "expected at least {} element(s), but the tensor is {}",
         index + 1, to_string(tensor.shape()));
  }
  switch (tensor.type()) {
    case DataType::Float32: return read<float>(tensor, index);
    case DataType::Float64: return read<double>(tensor, index);
    case DataType::Float16: return static_cast<float>(tensor.values<Float16>()[index]);
    case DataType::BFloat16: return static_cast<float>(tensor.values<BFloat16>()[index]);
    case DataType::Bool:
    case DataType::UInt4:
    case DataType::UInt8: return read<uint8_t>(tensor, index);
    case DataType::Int4:
    case DataType::Int8: return read<int8_t>(tensor, index);
    case DataType::UInt16: return read<uint16_t>(tensor, index);
    case DataType::Int16: return read<int16_t>(tensor, index);
    case DataType::UInt32: return read<uint32_t>(tensor, index);
    case DataType::Int32: return read<int32_t>(tensor, index);
    case DataType::UInt64: return read<uint64_t>(tensor, index);
    case DataType::Int64: return read<int64_t>(tensor, index);
    case DataType::Undefined: break;
  }
  fail(ErrorCode::InvalidModel, "a tensor has no type");
}

std::vector<float> to_floats(const Tensor& tensor) {
  std::vector<float> result(tensor.size());
  for (size_t i = 0; i < result.size(); ++i) result[i] = static_cast<float>(number_at(tensor, i));
  return result;
}

}  // namespace octet
