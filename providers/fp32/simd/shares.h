#pragma once

// The second pass of a transposed convolution.

#include "providers/fp32/simd/vector.h"

namespace octet::fp32 {
namespace {

inline void sum_shares(const Shares& shares, Extent extent, Rows out) {
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel) {
    const int64_t* first = shares.offsets + shares.starts[pixel];
    const int64_t* last = shares.offsets + shares.starts[pixel + 1];
    for_each_vector(extent.columns, [&](int64_t c, auto lanes) OCTET_INLINE_LAMBDA {
      Vector sum = lanes.load(shares.bias + c);
      for (int64_t row = 0; row < shares.row_count; ++row) {
        for (const int64_t* offset = first; offset != last; ++offset) {
          sum = sum + lanes.load(shares.rows[row] + *offset + c);
        }
      }
      lanes.store(out.data + pixel * out.stride + c, sum);
    });
  }
}

}  // namespace
}  // namespace octet::fp32
