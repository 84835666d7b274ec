#pragma once

// Routines that move elements: copies, transposes and resampling.

#include "providers/fp32/kernels/curves.h"

namespace octet::fp32 {
namespace {

OCTET_INLINE void copy_row(const float* from, int64_t count, float* to) {
  for_each_vector(count, [&](int64_t i, auto lanes) { lanes.store(to + i, lanes.load(from + i)); });
}

inline void copy(Rows<const float> in, Extent extent, Rows<float> out) {
  if (in.stride == extent.columns && out.stride == extent.columns) {
    extent = {1, extent.rows * extent.columns};
  }
  for (int64_t row = 0; row < extent.rows; ++row) {
    copy_row(in.data + row * in.stride, extent.columns, out.data + row * out.stride);
  }
}

inline void interleave(Rows<const float> a, Rows<const float> b, Extent extent, Rows<float> out) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    float* to = out.data + row * out.stride;
    for (int64_t i = 0; i < extent.columns; i += kLanes) {
      const int64_t count = lesser(kLanes, extent.columns - i);
      const Lanes lanes(count);
      Vector low, high;
      zip(lanes.load(a.data + row * a.stride + i), lanes.load(b.data + row * b.stride + i), low,
          high);
      Lanes(lesser(2 * count, kLanes)).store(to + 2 * i, low);
      if (2 * count > kLanes) Lanes(2 * count - kLanes).store(to + 2 * i + kLanes, high);
    }
  }
}

/// Transposes up to a vector's worth of rows and columns.
OCTET_INLINE void transpose_square(Rows<const float> in, Extent extent, Rows<float> out) {
  const Lanes in_lanes(extent.columns), out_lanes(extent.rows);
  Vector rows[kLanes];
  OCTET_UNROLL
  for (int64_t r = 0; r < kLanes; ++r) {
    rows[r] = r < extent.rows ? in_lanes.load(in.data + r * in.stride) : Vector(0.f);
  }
  // Each perfect shuffle rotates the bits of an element's position by one.
  OCTET_UNROLL
  for (int64_t width = kLanes; width > 1; width /= 2) {
    Vector zipped[kLanes];
    OCTET_UNROLL
    for (int64_t r = 0; r < kLanes / 2; ++r) {
      zip(rows[r], rows[r + kLanes / 2], zipped[2 * r], zipped[2 * r + 1]);
    }
    OCTET_UNROLL
    for (int64_t r = 0; r < kLanes; ++r) rows[r] = zipped[r];
  }
  OCTET_UNROLL
  for (int64_t r = 0; r < kLanes; ++r) {
    if (r < extent.columns) out_lanes.store(out.data + r * out.stride, rows[r]);
  }
}

/// A few planes into pixels, as for an RGB image. Compilers vectorise this well.
template <int kPlanes>
void weave(const float* __restrict in, int64_t stride, int64_t count, float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    for (int plane = 0; plane < kPlanes; ++plane) out[i * kPlanes + plane] = in[plane * stride + i];
  }
}

/// The reverse of `weave`.
template <int kPlanes>
void unweave(const float* __restrict in, int64_t count, float* __restrict out, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    for (int plane = 0; plane < kPlanes; ++plane) out[plane * stride + i] = in[i * kPlanes + plane];
  }
}

inline void transpose(Rows<const float> in, Extent extent, Rows<float> out) {
  if (extent.rows == out.stride) {
    if (extent.rows == 1) return copy_row(in.data, extent.columns, out.data);
    if (extent.rows == 2) return weave<2>(in.data, in.stride, extent.columns, out.data);
    if (extent.rows == 3) return weave<3>(in.data, in.stride, extent.columns, out.data);
    if (extent.rows == 4) return weave<4>(in.data, in.stride, extent.columns, out.data);
  }
  if (extent.columns == in.stride) {
    if (extent.columns == 2) return unweave<2>(in.data, extent.rows, out.data, out.stride);
    if (extent.columns == 3) return unweave<3>(in.data, extent.rows, out.data, out.stride);
    if (extent.columns == 4) return unweave<4>(in.data, extent.rows, out.data, out.stride);
  }
  if (8 * lesser(extent.rows, extent.columns) <= kLanes) {
    for (int64_t r = 0; r < extent.rows; ++r) {
      for (int64_t c = 0; c < extent.columns; ++c) {
        out.data[c * out.stride + r] = in.data[r * in.stride + c];
      }
    }
    return;
  }
  const auto in_squares = [&](const auto& body) OCTET_INLINE_LAMBDA {
    constexpr int64_t kBand = 256;
    for (int64_t band = 0; band < extent.rows; band += kBand) {
      for (int64_t c = 0; c < extent.columns; c += kLanes) {
        for (int64_t r = band; r < lesser(band + kBand, extent.rows); r += kLanes) body(r, c);
      }
    }
  };
  const auto square = [&](int64_t r, int64_t c, Extent size) OCTET_INLINE_LAMBDA {
    transpose_square({in.data + r * in.stride + c, in.stride}, size,
                     {out.data + c * out.stride + r, out.stride});
  };
  if (lesser(extent.rows, extent.columns) >= kLanes) {
    // The last square in each direction overlaps the one before.
    return in_squares([&](int64_t r, int64_t c) OCTET_INLINE_LAMBDA {
      square(lesser(r, extent.rows - kLanes), lesser(c, extent.columns - kLanes), {kLanes, kLanes});
    });
  }
  in_squares([&](int64_t r, int64_t c) OCTET_INLINE_LAMBDA {
    square(r, c, {lesser(kLanes, extent.rows - r), lesser(kLanes, extent.columns - c)});
  });
}

/// `blend` for pixels of one channel.
OCTET_INLINE void blend_numbers(Blend how, Rows<const float> in, int64_t count, Rows<float> out) {
  for (int64_t i = 0; i < count; ++i) {
    const int32_t* indices = how.indices + i * how.taps;
    float sum = in.data[indices[0] * in.stride];
    if (how.taps > 1) {
      const float* weights = how.weights + i * how.taps;
      sum *= weights[0];
      for (int64_t t = 1; t < how.taps; ++t)
        sum = fma_of_numbers(in.data[indices[t] * in.stride], weights[t], sum);
    }
    out.data[i * out.stride] = sum;
  }
}

inline void blend(const Blend& how, Rows<const float> in, Extent extent, Rows<float> out) {
  if (extent.columns == 1) {
    // A bilinear blend of a plane gets a copy of the loop that is unrolled.
    if (how.taps == 4 && in.stride == 1)
      return blend_numbers({how.indices, how.weights, 4}, {in.data, 1}, extent.rows, out);
    return blend_numbers(how, in, extent.rows, out);
  }
  const int64_t taps = how.taps;
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel) {
    const int32_t* indices = how.indices + pixel * taps;
    float* to = out.data + pixel * out.stride;
    if (taps == 1) {
      copy_row(in.data + indices[0] * in.stride, extent.columns, to);
      continue;
    }
    const float* weights = how.weights + pixel * taps;
    for_each_vector(extent.columns, [&](int64_t c, auto lanes) OCTET_INLINE_LAMBDA {
      Vector sum(0.f);
      for (int64_t t = 0; t < taps; ++t) {
        sum = fma(lanes.load(in.data + indices[t] * in.stride + c), Vector(weights[t]), sum);
      }
      lanes.store(to + c, sum);
    });
  }
}

}  // namespace
}  // namespace octet::fp32
