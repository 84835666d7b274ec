#pragma once

// The vectorised inner loops, as one table for each instruction set. This header is compiled under
// every set's flags, so it holds plain data and no code. Strides count floats. No routine touches
// memory outside the elements it is given, and an element's value never depends on which other
// rows share its call: that is what keeps results the same for any thread count and batch size.

#include <cstdint>

#include "ops/patterns/activation.h"
#include "providers/simd/rows.h"

namespace octet::fp32 {

/// The widest panel of packed weights on any instruction set.
constexpr int64_t kMaxPanelWidth = 64;

/// What becomes of a sum, in order. Pointers are at the first row and column of the job.
struct Finish {
  Rows<const float> residual = {};  ///< Added, unless null.
  Bounds bounds = {};
  const float* negative_slopes = nullptr;  ///< PRelu's, one for each column.
  const Activation* activation = nullptr;
};

/// `count` ranges of `length` floats, at `offsets` from the start of a row.
struct Runs {
  const int64_t* offsets = nullptr;
  int64_t count = 0;
  int64_t length = 0;
};

/// out = finish(start + rows x weights) for one panel of weights.
struct PanelProduct {
  const float* const* rows = nullptr;
  int64_t row_offset = 0;  ///< Added to every row's address.
  Runs runs = {};          ///< The elements of a row that meet the weights.
  /// A row of whole vectors for each element of the runs.
  const float* weights = nullptr;
  Extent extent = {};
  Rows<const float> start = {};  ///< Zero if null. May be `out`, or a bias with stride 0.
  Finish finish = {};
  Rows<float> out = {};
  /// The weights of the next job, fetched into the cache during this one.
  const float* upcoming = nullptr;
  int64_t upcoming_size = 0;
};

constexpr int64_t kFewRows = 3;
constexpr int64_t kStreamedPanels = 4;

/// One output row of a depthwise convolution.
struct DepthwiseRow {
  /// The first filter row that lies inside the image, and pixel 0 of the input row under it.
  const float* weights = nullptr;
  Rows<const float> in = {};
  int64_t filter_rows = 0;
  int64_t in_row_step = 0;
  int64_t weight_stride = 0;  ///< From tap to tap; a multiple of the vector.
  int64_t in_width = 0;
  int64_t filter_width = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  Extent extent = {};  ///< Output pixels by channels.
  const float* bias = nullptr;
  Finish finish = {};
  Rows<float> out = {};
};

/// Winograd F(4x4, 3x3) turns 6x6 input pixels into 36 independent products, and those into 4x4.
constexpr int64_t kWinogradInput = 6;
constexpr int64_t kWinogradOutput = 4;
constexpr int64_t kWinogradPoints = kWinogradInput * kWinogradInput;

/// One tile's way back from its 36 products.
struct WinogradTile {
  Rows<const float> products = {};  ///< A row for each point.
  int64_t channels = 0;
  Extent pixels = {};  ///< The part of the 4x4 that lies inside the image.
  int64_t image_width = 0;
  const float* bias = nullptr;
  Finish finish = {};
  Rows<float> out = {};
};

/// Along one axis, Winograd's method turns 8 positions into 8 independent products, and those into
/// `step` outputs of a filter with `9 - step` taps.
constexpr int64_t kSignalPoints = 8;

/// The way there for `tiles` tiles, `step` positions apart.
struct SignalInput {
  Rows<const float> in = {};  ///< From position 0. Those outside [0, length) are zeros.
  int64_t length = 0;
  int64_t first = 0;  ///< The first tile's first position.
  int64_t step = 0;
  int64_t tiles = 0;
  int64_t channels = 0;
  float negative_slope = 1;  ///< Of a LeakyRelu that the input passes first.
  Rows<float> points = {};   ///< A row for each point, with `channels` floats for each tile.
};

/// The way back, for the tiles that hold `extent.rows` outputs.
struct SignalOutput {
  Rows<const float> products =
      {};  ///< A row for each point, with `tile_stride` floats for each tile.
  int64_t tile_stride = 0;
  bool has_last_point = true;  ///< Otherwise its products are zeros, and were not computed.
  int64_t step = 0;
  Extent extent = {};
  const float* bias = nullptr;
  Finish finish = {};
  Rows<float> out = {};
};

enum class Fold { Sum, SumOfSquares, SumOfMagnitudes, Max, Min };

/// Folds a window of pixels into one, channel by channel, for a run of output pixels.
struct WindowFold {
  Fold fold = Fold::Sum;
  Rows<const float> in = {};  ///< The first pixel of each window.
  Extent window = {};
  int64_t window_row_step = 0;
  int64_t window_column_step = 0;
  Extent extent = {};  ///< Output pixels by channels.
  float divisor = 1;
  Rows<float> out = {};
};

enum class Arithmetic { Add, Subtract, Multiply, Divide, Max, Min, PRelu };

enum class Comparison { Less, LessOrEqual, Equal };

/// Rows whose elements are consecutive, or else all the same one.
struct Broadcast {
  const float* data = nullptr;
  int64_t stride = 0;
  bool repeated = false;
};

/// A `Broadcast` of booleans.
struct Conditions {
  const uint8_t* data = nullptr;
  int64_t stride = 0;
  bool repeated = false;
};

/// (x - mean) / sqrt(variance + epsilon) * gain + bias along each row. Null means 1 or 0.
struct Normalization {
  float epsilon = 0;
  bool centered = true;  ///< False takes the mean as 0.
  Broadcast gain = {};
  Broadcast bias = {};
};

/// x / (bias + scale * the sum of `size` neighbouring squares)^power along each row.
struct LocalResponse {
  int64_t size = 0;
  float bias = 0;
  float scale = 0;
  float power = 0;
};

/// Output pixel i is the sum over t below `taps` of weights[i * taps + t] times input pixel
/// indices[i * taps + t]. With one tap it is a copy, and there are no weights.
struct Blend {
  const int32_t* indices = nullptr;
  const float* weights = nullptr;
  int64_t taps = 1;
};

/// A `Blend` of single numbers, with a group for each vector of outputs and each tap in turn. A
/// group has a start in the input, and for each lane a weight and an offset below two vectors.
struct Resampling {
  int64_t input = 0;  ///< Its length.
  int64_t taps = 1;
  const int32_t* starts = nullptr;
  const int32_t* offsets = nullptr;
  const float* weights = nullptr;
};

/// Output pixel i is the bias plus, from each row, the pixels at offsets[starts[i]] up to but not
/// including offsets[starts[i + 1]].
struct Shares {
  const float* const* rows = nullptr;
  int64_t row_count = 0;
  const int64_t* starts = nullptr;
  const int64_t* offsets = nullptr;
  const float* bias = nullptr;
};

struct AttentionJob;
struct Rotation;

struct Routines {
  const char* isa;
  int64_t lanes;
  int64_t panel_width;
  /// The rows that `multiply` takes at a time from the widest panel.
  int64_t tile_rows;

  void (*multiply)(const PanelProduct&);
  /// `multiply` for up to `kFewRows` rows, one run, and `kStreamedPanels` whole panels that start
  /// `step` floats apart. Such a product waits for memory, which is fastest when several streams
  /// are read at once.
  void (*multiply_few)(const PanelProduct&, int64_t step);
  /// The dot product of each row with `vector`.
  void (*dot_rows)(Rows<const float> in, const float* vector, Extent, float* out);
  void (*depthwise)(const DepthwiseRow&);

  /// From 9 rows of filter taps, or from 36 pixels, to a row for each point.
  void (*winograd_filters)(Rows<const float> taps, int64_t columns, Rows<float> points);
  void (*winograd_input)(const float* const* pixels, int64_t channels, Rows<float> points);
  void (*winograd_output)(const WinogradTile&);

  void (*signal_input)(const SignalInput&);
  void (*signal_output)(const SignalOutput&);

  // These three may work in place.
  void (*activate)(const Activation&, Rows<const float> in, Extent, Rows<float> out);
  void (*combine)(Arithmetic, Broadcast a, Broadcast b, Extent, Rows<float> out);
  /// in * scale + shift, each with an element for each column, held within the bounds.
  void (*scale_columns)(Rows<const float> in, const float* scale, const float* shift, Bounds,
                        Extent, Rows<float> out);

  void (*compare)(Comparison, Broadcast a, Broadcast b, Extent, uint8_t* out, int64_t out_stride);
  void (*choose)(Conditions, Broadcast if_true, Broadcast if_false, Extent, Rows<float> out);

  void (*fold_windows)(const WindowFold&);
  /// Folds each row into one number.
  void (*fold_rows)(Fold, Rows<const float> in, Extent, float divisor, Rows<float> out);
  /// May work in place, unless it takes the logarithm.
  void (*softmax_rows)(Rows<const float> in, Extent, bool logarithm, Rows<float> out);
  void (*softmax_columns)(Rows<const float> in, Extent, bool logarithm, Rows<float> out);
  /// May work in place.
  void (*normalize_rows)(const Normalization&, Rows<const float> in, Extent, Rows<float> out);
  /// `scratch` holds `columns + size` floats.
  void (*local_response)(const LocalResponse&, Rows<const float> in, Extent, float* scratch,
                         Rows<float> out);

  void (*copy)(Rows<const float> in, Extent, Rows<float> out);
  /// The extent is the input's.
  void (*transpose)(Rows<const float> in, Extent, Rows<float> out);
  Mover mover;  ///< Those two again, for code that moves any type.
  /// Each output row is a[0], b[0], a[1], b[1] and so on. The extent is that of one input.
  void (*interleave)(Rows<const float> a, Rows<const float> b, Extent, Rows<float> out);
  void (*blend)(const Blend&, Rows<const float> in, Extent, Rows<float> out);
  void (*resample)(const Resampling&, const float* in, int64_t count, float* out);
  void (*sum_shares)(const Shares&, Extent, Rows<float> out);

  /// `gates` holds the sums for i, o, f and c, `size` of each.
  void (*lstm_cell)(const float* gates, int64_t size, float* cell, float* hidden);

  void (*attend)(const AttentionJob&);
  void (*rotate)(const Rotation&);
};

extern const Routines kPortableRoutines;
#ifdef __x86_64__
/// Several times slower than `kPortableRoutines`, but with the same bits as every other table.
extern const Routines kFusedPortableRoutines;
extern const Routines kAvx2Routines;
extern const Routines kAvx512Routines;
#endif

}  // namespace octet::fp32
