#pragma once

// The three transforms of Winograd F(4x4, 3x3), with channels across the lanes. Polynomials are
// evaluated at 0, a, -a, b, -b and infinity. With a^2 = 1/2 and b^2 = 2 the transforms' entries
// stay near 1, which rounds several times better than the textbook's a = 1 and b = 2.

#include "providers/fp32/kernels/elementwise.h"

namespace octet::fp32 {
namespace {

inline constexpr float kPointA = 0.70710678f;
inline constexpr float kPointB = 1.41421356f;

OCTET_INLINE Vector add_scaled(Vector x, float factor, Vector y) {
  return fma(Vector(factor), y, x);
}

/// Evaluates a filter at each point, over the product of that point's distances to the others.
OCTET_INLINE void transform_filter(const Vector (&g)[3], Vector (&u)[6]) {
  const Vector even_a = add_scaled(g[0], 0.5f, g[2]);
  const Vector even_b = add_scaled(g[0], 2.f, g[2]);
  u[0] = g[0];
  u[1] = add_scaled(even_a, kPointA, g[1]) * Vector(-1 / 1.5f);
  u[2] = add_scaled(even_a, -kPointA, g[1]) * Vector(-1 / 1.5f);
  u[3] = add_scaled(even_b, kPointB, g[1]) * Vector(1 / 6.f);
  u[4] = add_scaled(even_b, -kPointB, g[1]) * Vector(1 / 6.f);
  u[5] = g[2];
}

OCTET_INLINE void transform_input(const Vector (&d)[6], Vector (&v)[6]) {
  const Vector even_a = add_scaled(d[4], -2.f, d[2]), odd_a = add_scaled(d[3], -2.f, d[1]);
  const Vector even_b = add_scaled(d[4], -0.5f, d[2]), odd_b = add_scaled(d[3], -0.5f, d[1]);
  v[0] = add_scaled(d[0] + d[4], -2.5f, d[2]);
  v[1] = add_scaled(even_a, kPointA, odd_a);
  v[2] = add_scaled(even_a, -kPointA, odd_a);
  v[3] = add_scaled(even_b, kPointB, odd_b);
  v[4] = add_scaled(even_b, -kPointB, odd_b);
  v[5] = add_scaled(d[1] + d[5], -2.5f, d[3]);
}

OCTET_INLINE void transform_output(const Vector (&m)[6], Vector (&y)[4]) {
  const Vector sum_a = m[1] + m[2], difference_a = m[1] - m[2];
  const Vector sum_b = m[3] + m[4], difference_b = m[3] - m[4];
  y[0] = m[0] + sum_a + sum_b;
  y[1] = add_scaled(difference_a * Vector(kPointA), kPointB, difference_b);
  y[2] = add_scaled(sum_a * Vector(0.5f), 2.f, sum_b);
  y[3] = add_scaled(add_scaled(m[5], kPointA / 2, difference_a), kPointB * 2, difference_b);
}

/// Applies `transform` down the columns of `read(row, column)` and then along the rows, and hands
/// the results to `write(row, column, value)`.
template <int kIn, int kOut, void (*transform)(const Vector (&)[kIn], Vector (&)[kOut]),
          typename Read, typename Write>
OCTET_INLINE void transform_square(const Read& read, const Write& write) {
  Vector half[kOut][kIn];
  OCTET_UNROLL
  for (int column = 0; column < kIn; ++column) {
    Vector in[kIn], out[kOut];
    OCTET_UNROLL
    for (int row = 0; row < kIn; ++row) in[row] = read(row, column);
    transform(in, out);
    OCTET_UNROLL
    for (int row = 0; row < kOut; ++row) half[row][column] = out[row];
  }
  OCTET_UNROLL
  for (int row = 0; row < kOut; ++row) {
    Vector out[kOut];
    transform(half[row], out);
    OCTET_UNROLL
    for (int column = 0; column < kOut; ++column) write(row, column, out[column]);
  }
}

/// Rows of taps and of points are padded to whole vectors.
inline void winograd_filters(Rows<const float> taps, int64_t columns, Rows<float> points) {
  for (int64_t c = 0; c < columns; c += kLanes) {
    transform_square<3, 6, transform_filter>(
        [&](int row, int column) { return load(taps.data + (row * 3 + column) * taps.stride + c); },
        [&](int row, int column, Vector u) {
          u.store_unaligned(points.data + (row * 6 + column) * points.stride + c);
        });
  }
}

inline void winograd_input(const float* const* pixels, int64_t channels, Rows<float> points) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    const Lanes lanes = lanes_at(c, channels);
    float* to = points.data + c;
    transform_square<6, 6, transform_input>(
        [&](int row, int column)
            OCTET_INLINE_LAMBDA { return lanes.load(pixels[row * 6 + column] + c); },
        [&](int /*row*/, int /*column*/, Vector v) OCTET_INLINE_LAMBDA {
          v.store_unaligned(to);
          to += points.stride;
        });
  }
}

inline void winograd_output(const WinogradTile& shared) {
  const WinogradTile job = shared;  // Stores cannot alias a local copy.
  const Vector low(job.finish.bounds.low), high(job.finish.bounds.high);
  const Rows<const float> residual = job.finish.residual;
  for (int64_t c = 0; c < job.channels; c += kLanes) {
    const Lanes lanes = lanes_at(c, job.channels);
    const Vector bias = lanes.load(job.bias + c);
    transform_square<6, 4, transform_output>(
        [&](int row, int column) OCTET_INLINE_LAMBDA {
          return lanes.load(job.products.data + (row * 6 + column) * job.products.stride + c);
        },
        [&](int row, int column, Vector y) OCTET_INLINE_LAMBDA {
          if (row >= job.pixels.rows || column >= job.pixels.columns) return;
          const int64_t pixel = row * job.image_width + column;
          y += bias;
          if (residual.data) y += lanes.load(residual.data + pixel * residual.stride + c);
          lanes.store(job.out.data + pixel * job.out.stride + c, clamp(y, low, high));
        });
  }
  for (int64_t row = 0; row < job.pixels.rows; ++row) {
    finish_stored(shared.finish, {job.pixels.columns, job.channels},
                  {job.out.data + row * job.image_width * job.out.stride, job.out.stride});
  }
}

}  // namespace
}  // namespace octet::fp32
