#pragma once

#include <octet/tensor.h>

#include "runtime/fail.h"

namespace octet {

/// Element `i` of `indices`, with a negative one counted from the end of `length`.
inline int64_t checked_index(const Tensor& indices, int64_t i, int64_t length) {
  const int64_t index = indices.type() == DataType::Int64
                            ? static_cast<const int64_t*>(indices.data())[i]
                            : static_cast<const int32_t*>(indices.data())[i];
  if (index < -length || index >= length) {
    fail(ErrorCode::InvalidArgument, "index {} is out of range for a dimension of {}", index,
         length);
  }
  return index < 0 ? index + length : index;
}

}  // namespace octet
