#pragma once

// The row kernels that every instruction set shares, as plain loops for the compiler to vectorise.

#include "vision/row_kernels.h"

namespace octet::vision {

/// `Isa` is a type of the including file's own, which keeps its copy apart from the others.
template <typename Isa>
struct RowLoops {
  static constexpr int32_t kHalf = 1 << (kPillowPrecision - 1);
  /// What OpenCV drops from a sum across, so that it fits 16 bits.
  static constexpr int kOpenCvShift = 4;

  static int32_t clamp_to_byte(int32_t value) {
    value = value < 0 ? 0 : value;
    return value > 255 ? 255 : value;
  }

  /// The outputs from `begin` on, for one row. `T` is uint8_t for Pillow and int16_t for OpenCV.
  template <typename T>
  static void row_across(const Across& job, int64_t begin, const uint8_t* row, T* __restrict to) {
    constexpr bool kIsPillow = sizeof(T) == 1;
    const PixelLayout layout = job.layout;
    for (int64_t x = begin; x < job.outputs; ++x) {
      const int32_t* weight = job.weights + x * job.taps;
      const uint8_t* pixel = row + job.runs[x].first * layout.bytes;
      int32_t sums[3] = {};
      for (const int32_t* end = weight + job.runs[x].count; weight != end; ++weight) {
        for (int c = 0; c < 3; ++c) sums[c] += pixel[layout.channels[c]] * *weight;
        pixel += layout.bytes;
      }
      for (int c = 0; c < 3; ++c) {
        to[x * kPixelValues + c] =
            static_cast<T>(kIsPillow ? clamp_to_byte((sums[c] + kHalf) >> kPillowPrecision)
                                     : sums[c] >> kOpenCvShift);
      }
    }
  }

  /// Each product is cut to its upper half before the two are added, as in OpenCV.
  static void opencv_down(const int16_t* const* rows, const int32_t* weights, int64_t count,
                          int64_t values, uint8_t* __restrict to) {
    const int16_t* upper = rows[0];
    const int16_t* lower = rows[count - 1];
    const auto upper_weight = static_cast<int16_t>(weights[0]);
    const auto lower_weight = static_cast<int16_t>(weights[1]);
    for (int64_t i = 0; i < values; ++i) {
      const auto above = static_cast<int16_t>((upper[i] * upper_weight) >> 16);
      const auto below = static_cast<int16_t>((lower[i] * lower_weight) >> 16);
      to[i] = static_cast<uint8_t>(static_cast<int16_t>(above + below + 2) >> 2);
    }
  }

  static void from_nv12(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& given,
                        int64_t width, uint8_t* __restrict to) {
    constexpr int kPrecision = 20;
    const YuvMatrix matrix = given;
    for (int64_t x = 0; x < width; x += 2) {
      const int32_t u = chroma[x] - 128;
      const int32_t v = chroma[x + 1] - 128;
      const int32_t tints[3] = {matrix.red_v * v, matrix.green_u * u + matrix.green_v * v,
                                matrix.blue_u * u};
      for (int i = 0; i < 2; ++i) {
        const int32_t level = luma[x + i] < 16 ? 0 : luma[x + i] - 16;
        const int32_t grey = level * matrix.luma + (1 << (kPrecision - 1));
        uint32_t pixel = 0;  // Little-endian, like every CPU that octet runs on.
        for (int c = 0; c < 3; ++c)
          pixel |= clamp_to_byte((grey + tints[c]) >> kPrecision) << 8 * c;
        __builtin_memcpy(to + (x + i) * kPixelValues, &pixel, sizeof pixel);
      }
    }
  }
};

}  // namespace octet::vision
