#pragma once

// The inner loops of a resize, for each instruction set. A resize goes across and then down, and
// every set gives the same bytes.

#include <cstdint>

namespace octet::vision {

/// After the pass across, a pixel is red, green, blue and a value that means nothing.
constexpr int kPixelValues = 4;

/// The pass down takes rows of a multiple of this many values.
constexpr int kRowBlock = 32;

/// Weights are fixed-point numbers with this many fraction bits.
constexpr int kPillowPrecision = 22;
constexpr int kOpenCvPrecision = 11;
/// For 16-bit multiplies, a weight is split into this many low bits and the rest.
constexpr int kLowBits = 12;

/// A vector kernel reads a row in loads of so many bytes, and uses so many pixels of each.
constexpr int kLoadedBytes = 16;
constexpr int kLoadedPixels = 4;

struct PixelLayout {
  int bytes;
  int channels[3];  ///< Where red, green and blue lie among them.
};

/// The input positions that one output position sums.
struct Run {
  int64_t first;
  int64_t count;
};

/// The pass across, on two rows at once.
struct Across {
  PixelLayout layout;
  int64_t outputs;
  /// So many of them, from the first, can have all their `taps` read by whole loads.
  int64_t loadable_outputs;
  const Run* runs;
  int64_t taps;            ///< The longest run, rounded up to an even count.
  const int32_t* weights;  ///< `taps` for each output, ending in zeros.
  /// The same split into 16 bits: for each two weights both low parts, and then both high parts.
  const int16_t* split_weights;
};

/// From video-range YUV to RGB, with 20 fraction bits.
struct YuvMatrix {
  int32_t luma;
  int32_t red_v;
  int32_t green_u;
  int32_t green_v;
  int32_t blue_u;
};

struct RowKernels {
  /// Pillow rounds to bytes between the passes.
  void (*pillow_across)(const Across& job, const uint8_t* const rows[2], uint8_t* const to[2]);
  void (*pillow_down)(const uint8_t* const* rows, const int32_t* weights, int64_t count,
                      int64_t values, uint8_t* to);
  /// OpenCV keeps seven fraction bits between them, and a run has one position or two.
  void (*opencv_across)(const Across& job, const uint8_t* const rows[2], int16_t* const to[2]);
  void (*opencv_down)(const int16_t* const* rows, const int32_t* weights, int64_t count,
                      int64_t values, uint8_t* to);
  /// Makes pixels of `kPixelValues` bytes. The width is even.
  void (*from_nv12)(const uint8_t* luma, const uint8_t* chroma, const YuvMatrix& matrix,
                    int64_t width, uint8_t* to);
};

extern const RowKernels kPortableRowKernels;
/// Only on x86. A resize is bound by loads and shuffles, so the wider sets use these too.
extern const RowKernels kAvx2RowKernels;

}  // namespace octet::vision
