#pragma once

// Depthwise convolution, with channels across the lanes. Taps outside the image are skipped.

#include "providers/fp32/kernels/elementwise.h"

namespace octet::fp32 {
namespace {

/// Output pixels at a time: enough independent sums to hide an FMA's latency, and few enough that
/// a filter row fits beside them in 16 registers.
inline constexpr int kDepthwisePixels = 7;
/// Enough elements to repay the call of an activation.
inline constexpr int64_t kFinishedAtOnce = 1024;

/// Some output pixels of a row, and one vector of their channels.
template <typename SomeLanes>
struct DepthwiseTile {
  const DepthwiseRow& job;
  int64_t pixel;
  int64_t pixels;
  int64_t channel;
  SomeLanes lanes;
  Vector sums[kDepthwisePixels] = {};

  OCTET_INLINE int64_t first_column() const { return pixel * job.stride - job.pad; }
  OCTET_INLINE bool inside(int64_t column) const {
    return static_cast<uint64_t>(column) < static_cast<uint64_t>(job.in_width);
  }

  /// Loads each input pixel once for all the taps that meet it.
  template <int kWidth, int kStride, bool kAtBorder>
  OCTET_INLINE void add_filter_row(const float* in, const float* weights) {
    Vector taps[kWidth];
    OCTET_UNROLL
    for (int t = 0; t < kWidth; ++t) taps[t] = load(weights + t * job.weight_stride);
    const int64_t first = first_column();
    int64_t offset = first * job.in.stride;
    OCTET_UNROLL
    for (int j = 0; j < (kDepthwisePixels - 1) * kStride + kWidth; ++j, offset += job.in.stride) {
      // One running offset is cheaper than the table of them that compilers would spill.
      asm("" : "+r"(offset));
      if (kAtBorder && !inside(first + j)) continue;
      Vector x = lanes.load(in + offset);
#ifdef __x86_64__
      asm("" : "+v"(x.data));  // Otherwise each FMA loads it again.
#endif
      OCTET_UNROLL
      for (int p = 0; p < kDepthwisePixels; ++p) {
        const int t = j - p * kStride;
        if (t >= 0 && t < kWidth) sums[p] = fma(x, taps[t], sums[p]);
      }
    }
  }

  OCTET_INLINE void add_any_filter_row(const float* in, const float* weights) {
    for (int64_t t = 0; t < job.filter_width; ++t) {
      const Vector tap = load(weights + t * job.weight_stride);
      int64_t column = first_column() + t * job.dilation;
      OCTET_UNROLL
      for (int p = 0; p < kDepthwisePixels; ++p, column += job.stride) {
        if (inside(column)) sums[p] = fma(lanes.load(in + column * job.in.stride), tap, sums[p]);
      }
    }
  }

  template <int kWidth, int kStride, bool kAtBorder>
  OCTET_INLINE void compute() {
    const Vector bias = lanes.load(job.bias + channel);
    OCTET_UNROLL
    for (Vector& sum : sums) sum = bias;
    for (int64_t row = 0; row < job.filter_rows; ++row) {
      const float* in = job.in.data + row * job.in_row_step + channel;
      const float* weights = job.weights + row * job.filter_width * job.weight_stride + channel;
      if constexpr (kWidth == 0) {
        add_any_filter_row(in, weights);
      } else {
        add_filter_row<kWidth, kStride, kAtBorder>(in, weights);
      }
    }
    if (const Rows<const float> residual = job.finish.residual; residual.data) {
      OCTET_EACH (p, kDepthwisePixels) {
        if (kAtBorder && p >= pixels) break;
        sums[p] += lanes.load(residual.data + (pixel + p) * residual.stride + channel);
      }
    }
    for_each_bound(job.finish.bounds, [&](const auto& limit) OCTET_INLINE_LAMBDA {
      OCTET_EACH (p, kDepthwisePixels) limit(sums[p]);
    });
    OCTET_EACH (p, kDepthwisePixels) {
      if (kAtBorder && p >= pixels) break;
      lanes.store(job.out.data + (pixel + p) * job.out.stride + channel, sums[p]);
    }
  }
};

/// A width of 0 takes any filter.
template <int kWidth, int kStride>
void depthwise_row(const DepthwiseRow& shared) {
  const DepthwiseRow job = shared;  // Stores cannot alias a local copy.
  const int64_t channels = job.extent.columns;
  for (int64_t pixel = 0, finished = 0; pixel < job.extent.rows; pixel += kDepthwisePixels) {
    const int64_t pixels = lesser(kDepthwisePixels, job.extent.rows - pixel);
    const int64_t first = pixel * kStride - job.pad;
    const bool interior = kWidth > 0 && pixels == kDepthwisePixels && first >= 0 &&
                          first + (kDepthwisePixels - 1) * kStride + kWidth <= job.in_width;
    int64_t channel = 0;
    for (; interior && channel + kLanes <= channels; channel += kLanes) {
      DepthwiseTile<AllLanes>{job, pixel, pixels, channel, {}}
          .template compute<kWidth, kStride, false>();
    }
    for (; channel < channels; channel += kLanes) {
      DepthwiseTile<Lanes>{job, pixel, pixels, channel, lanes_at(channel, channels)}
          .template compute<kWidth, kStride, true>();
    }
    const int64_t done = pixel + pixels;
    if ((done - finished) * channels >= kFinishedAtOnce || done == job.extent.rows) {
      finish_stored(shared.finish, {done - finished, channels},
                    {job.out.data + finished * job.out.stride, job.out.stride});
      finished = done;
    }
  }
}

inline void depthwise(const DepthwiseRow& job) {
  const auto is = [&](int64_t width, int64_t stride) {
    return job.filter_width == width && job.stride == stride && job.dilation == 1;
  };
  if (is(3, 1)) return depthwise_row<3, 1>(job);
  if (is(3, 2)) return depthwise_row<3, 2>(job);
  if (is(5, 1)) return depthwise_row<5, 1>(job);
  if (is(5, 2)) return depthwise_row<5, 2>(job);
  if (is(7, 1)) return depthwise_row<7, 1>(job);
  depthwise_row<0, 0>(job);
}

}  // namespace
}  // namespace octet::fp32
