#pragma once

// The transforms of Winograd's method along one axis, with channels across the lanes. The points
// are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity, in that order.

#include "providers/fp32/kernels/winograd.h"

namespace octet::fp32 {
namespace {

OCTET_INLINE void transform_signal(const Vector (&d)[8], Rows<float> points, Lanes lanes) {
  const auto put = [&](int point, Vector v)
                       OCTET_INLINE_LAMBDA { lanes.store(points.data + point * points.stride, v); };
  // x^4 + second x^2 + zeroth is zero at the other two pairs of points.
  const auto put_pair = [&](int point, float at, float second, float zeroth) OCTET_INLINE_LAMBDA {
    const Vector even = add_scaled(add_scaled(d[6], second, d[4]), zeroth, d[2]);
    const Vector odd = add_scaled(add_scaled(d[5], second, d[3]), zeroth, d[1]);
    put(point, add_scaled(even, at, odd));
    put(point + 1, add_scaled(even, -at, odd));
  };
  put(0, add_scaled(d[6] - d[0], 5.25f, d[2] - d[4]));
  put_pair(1, 1.f, -4.25f, 1.f);
  put_pair(3, 2.f, -1.25f, 0.25f);
  put_pair(5, 0.5f, -5.f, 4.f);
  put(7, add_scaled(d[7] - d[1], 5.25f, d[3] - d[5]));
}

inline void signal_input(const SignalInput& shared) {
  const SignalInput job = shared;  // Stores cannot alias a local copy.
  const Vector slope(job.negative_slope);
  for (int64_t tile = 0; tile < job.tiles; ++tile) {
    const int64_t first = job.first + tile * job.step;
    const bool inside = first >= 0 && first + kSignalPoints <= job.length;
    for (int64_t c = 0; c < job.channels; c += kLanes) {
      const Lanes lanes = lanes_at(c, job.channels);
      Vector d[kSignalPoints];
      if (inside && c + kLanes <= job.channels) {
        OCTET_EACH (i, kSignalPoints) d[i] = load(job.in.data + (first + i) * job.in.stride + c);
      } else {
        OCTET_EACH (i, kSignalPoints) {
          const bool exists = first + i >= 0 && first + i < job.length;
          d[i] = exists ? lanes.load(job.in.data + (first + i) * job.in.stride + c) : Vector(0.f);
        }
      }
      if (job.negative_slope != 1)
        OCTET_EACH (i, kSignalPoints) d[i] = leak(d[i], slope);
      transform_signal(d, {job.points.data + tile * job.channels + c, job.points.stride}, lanes);
    }
  }
}

template <int kStep>
void signal_outputs(const SignalOutput& shared) {
  const SignalOutput job = shared;
  const Vector low(job.finish.bounds.low), high(job.finish.bounds.high);
  const Rows<const float> residual = job.finish.residual;
  for (int64_t c = 0; c < job.extent.columns; c += kLanes) {
    const Lanes lanes = lanes_at(c, job.extent.columns);
    const Vector bias = lanes.load(job.bias + c);
    const float* products = job.products.data + c;
    for (int64_t row = 0; row < job.extent.rows; row += kStep, products += job.tile_stride) {
      const auto at = [&](int point) OCTET_INLINE_LAMBDA {
        return lanes.load(products + point * job.products.stride);
      };
      // Sums serve the even powers of a pair of points, and differences the odd ones.
      Vector pairs[2][3];
      OCTET_EACH (pair, 3) {
        const Vector plus = at(2 * pair + 1), minus = at(2 * pair + 2);
        pairs[0][pair] = plus + minus;
        pairs[1][pair] = plus - minus;
      }
      OCTET_EACH (i, kStep) {
        if (row + i >= job.extent.rows) break;
        const auto power = static_cast<float>(1 << i);
        Vector y = add_scaled(add_scaled(pairs[i % 2][0], power, pairs[i % 2][1]), 1 / power,
                              pairs[i % 2][2]);
        if (i == 0) y += at(0);
        if (i == kStep - 1 && job.has_last_point) y += at(7);
        y += bias;
        if (residual.data) y += lanes.load(residual.data + (row + i) * residual.stride + c);
        lanes.store(job.out.data + (row + i) * job.out.stride + c, clamp(y, low, high));
      }
    }
  }
}

inline void signal_output(const SignalOutput& job) {
  (job.step == 4 ? signal_outputs<4> : signal_outputs<6>)(job);
  finish_stored(job.finish, job.extent, job.out);
}

}  // namespace
}  // namespace octet::fp32
