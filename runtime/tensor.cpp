#include <octet/tensor.h>

#include <algorithm>
#include <cstring>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/memory_budget.h"

namespace octet {
namespace {

// About what a handle and the allocator add, which dominates when a Loop collects scalars.
constexpr size_t kOverheadBytes = 384;

// glibc cannot reuse a freed aligned block for another of the same size, so the heap would grow
// over a long data set. From this size up, tensors are aligned within an ordinary block.
constexpr size_t kLargeBytes = size_t{16} << 10;

struct TypeFacts {
  const char* name;
  size_t size;
};

TypeFacts facts(DataType type) {
  switch (type) {
    case DataType::Float32: return {"float32", 4};
    case DataType::UInt8: return {"uint8", 1};
    case DataType::Int8: return {"int8", 1};
    case DataType::UInt16: return {"uint16", 2};
    case DataType::Int16: return {"int16", 2};
    case DataType::Int32: return {"int32", 4};
    case DataType::Int64: return {"int64", 8};
    case DataType::Bool: return {"bool", 1};
    case DataType::Float16: return {"float16", 2};
    case DataType::Float64: return {"float64", 8};
    case DataType::UInt32: return {"uint32", 4};
    case DataType::UInt64: return {"uint64", 8};
    case DataType::BFloat16: return {"bfloat16", 2};
    case DataType::UInt4: return {"uint4", 1};
    case DataType::Int4: return {"int4", 1};
    case DataType::Undefined: break;
  }
  return {"undefined", 0};
}

}  // namespace

size_t element_size(DataType type) { return facts(type).size; }

std::string to_string(DataType type) { return facts(type).name; }

Tensor::Tensor(DataType type, const Shape& shape)
    : type_(type), shape_(shape), size_(shape.elements()) {
  // An empty tensor still gets an address, so that memcpy and the like may be given it.
  const size_t bytes = std::max<size_t>(size_bytes(), 1);
  if (bytes < kLargeBytes) {
    auto block = std::make_shared<Charged<AlignedVector<std::byte>>>(bytes + kOverheadBytes, bytes);
    data_ = block->storage.data();
    owner_ = std::move(block);
    return;
  }
  size_t room = bytes + kAlignment;
  auto block = std::make_shared<Charged<std::vector<std::byte>>>(bytes + kOverheadBytes, room);
  data_ = block->storage.data();
  std::align(kAlignment, bytes, data_, room);
  owner_ = std::move(block);
}

Tensor Tensor::view(DataType type, const Shape& shape, const void* data,
                    std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.type_ = type;
  tensor.shape_ = shape;
  tensor.size_ = shape.elements();
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::clone() const {
  Tensor copy(type_, shape_);
  if (size_ > 0) std::memcpy(copy.data_, data_, size_bytes());
  return copy;
}

Tensor Tensor::reshaped(const Shape& shape) const {
  if (static_cast<size_t>(shape.elements()) != size_) {
    fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}", to_string(shape_),
         to_string(shape));
  }
  return view(type_, shape, data_, owner_);
}

void Tensor::require_type(DataType type) const {
  const bool holds_nibble = (type == DataType::UInt8 && type_ == DataType::UInt4) ||
                            (type == DataType::Int8 && type_ == DataType::Int4);
  if (type != type_ && !holds_nibble) {
    fail(ErrorCode::InvalidArgument, "expected a {} tensor, but got {}", to_string(type),
         to_string(type_));
  }
}

}  // namespace octet
