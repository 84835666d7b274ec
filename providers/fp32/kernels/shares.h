#pragma once

// The second pass of a transposed convolution.

#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

/// With so few channels, as in a network's last layer, masked vectors are slower than numbers.
template <int kChannels>
void sum_narrow_shares(const Shares shares, int64_t pixels, Rows<float> out) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    float sums[kChannels];
    for (int c = 0; c < kChannels; ++c) sums[c] = shares.bias[c];
    for (int64_t i = shares.starts[pixel]; i != shares.starts[pixel + 1]; ++i) {
      for (int64_t row = 0; row != shares.row_count; ++row) {
        for (int c = 0; c < kChannels; ++c) sums[c] += shares.rows[row][shares.offsets[i] + c];
      }
    }
    for (int c = 0; c < kChannels; ++c) out.data[pixel * out.stride + c] = sums[c];
  }
}

/// `kVectors` vectors of one output pixel, from channel `c` on.
template <int kVectors, typename SomeLanes>
OCTET_INLINE void sum_vectors(const Shares& shares, int64_t pixel, int64_t c, SomeLanes lanes,
                              float* out) {
  Vector sums[kVectors];
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = lanes.load(shares.bias + c + v * kLanes);
  for (int64_t i = shares.starts[pixel]; i != shares.starts[pixel + 1]; ++i) {
    for (int64_t row = 0; row != shares.row_count; ++row) {
      const float* share = shares.rows[row] + shares.offsets[i] + c;
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = sums[v] + lanes.load(share + v * kLanes);
    }
  }
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) lanes.store(out + c + v * kLanes, sums[v]);
}

inline void sum_shares(const Shares& job, Extent extent, Rows<float> out) {
  const Shares shares = job;  // A copy, which the stores cannot alias.
  switch (extent.columns) {
    case 1: return sum_narrow_shares<1>(shares, extent.rows, out);
    case 2: return sum_narrow_shares<2>(shares, extent.rows, out);
    case 3: return sum_narrow_shares<3>(shares, extent.rows, out);
    default: break;
  }
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel, out.data += out.stride) {
    int64_t c = 0;
    for (; c + 4 * kLanes <= extent.columns; c += 4 * kLanes) {
      sum_vectors<4>(shares, pixel, c, AllLanes{}, out.data);
    }
    for (; c + kLanes <= extent.columns; c += kLanes) {
      sum_vectors<1>(shares, pixel, c, AllLanes{}, out.data);
    }
    if (c < extent.columns) sum_vectors<1>(shares, pixel, c, Lanes(extent.columns - c), out.data);
  }
}

}  // namespace
}  // namespace octet::fp32
