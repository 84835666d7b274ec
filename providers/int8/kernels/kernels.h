#pragma once

// The int8 kernels' interface: plain structs and one table of functions for each instruction set.
// Every table gives the same bytes. Activations are unsigned, and strides count elements.

#include <octet/isa.h>

#include <cstdint>

#include "ops/patterns/activation.h"
#include "providers/int8/kernels/paired.h"
#include "providers/simd/rows.h"

namespace octet::int8 {

/// Per-channel arrays handed to a kernel must be readable this far past their last channel.
constexpr int kChannelPadding = 64;

/// The end of every requantization: round to nearest even, add the zero point, clamp.
struct Rounding {
  int32_t zero_point = 0;
  uint8_t low = 0;
  uint8_t high = 255;
};

/// A function from byte to byte.
struct ByteTable {
  uint8_t entries[256];
};

constexpr int kGatePieces = 32;

/// A rising curve in straight pieces of equal width, in units of 2^-15.
struct GatePieces {
  int16_t starts[kGatePieces];
  int16_t rises[kGatePieces];
};

/// SiLU, GELU and hard-swish are all (x + |x| t(|x|)) / 2, for some curve t from 0 to 1. This takes
/// a sum to that in steps of the output, on 16-bit integers that saturate. The arrays are by
/// column, and `*` rounds a product to units of 2^-15:
///
///   x = (sum >> shift) * scale
///   t = the pieces at min(|x|, limit) times `position`, of which 2^16 make a piece
///   result = (x + |x| * t) * multiplier
struct GateArgs {
  const GatePieces* pieces = nullptr;
  const int32_t* shifts = nullptr;
  const int32_t* scales = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* limits = nullptr;
  const int32_t* multipliers = nullptr;
};

/// Where a product's sums go. With `multipliers`, the output is the bytes
/// `rounding(float(sum) * multiplier)`, which must fit int32; without, it is the int32 sums, in
/// whole vectors.
struct SumOutput {
  const float* multipliers = nullptr;
  Rounding rounding;
  void* data = nullptr;
  int64_t stride = 0;
  GateArgs gate = {};  ///< If it has pieces, in place of the multiplication.
};

/// Input bytes [begin, end) from a pixel's origin; the length is a multiple of 4.
struct DepthRun {
  int32_t begin;
  int32_t end;
};

/// Memory to bring into the L2 cache during a product, `step` bytes further for each 4 of depth.
struct Prefetch {
  const void* start = nullptr;
  int64_t step = 0;
};

/// Some pixels times one panel of output channels.
struct GemmArgs {
  /// Pixel i starts at `input + (origins[i] - origin_base) * pixel_bytes`. The origins rise, and
  /// what lies between two pixels may be read.
  const uint8_t* input;
  int64_t pixel_bytes;
  const int32_t* origins;
  int64_t origin_base;
  int64_t rows;
  const DepthRun* runs;
  int64_t run_count;
  /// For each 4 bytes of the runs, 4 bytes for each of the columns, rounded up to whole vectors.
  const void* weights;
  const int32_t* bias;  ///< The sums' starting values.
  int columns;          ///< At most `GemmKernel::panel`.
  SumOutput output;
  Prefetch prefetch;
  const int32_t* row_bias = nullptr;  ///< Added too; each row's is at the start of a vector.
  /// Bytes of weights to pass over after each run. Only for a kernel that `takes_gaps`.
  int64_t weight_gap = 0;
};

struct GemmKernel {
  /// Elements in each 4 bytes of input and weights: 4 (u8 by s8) or 2 (both int16).
  int depth;
  int tile_rows;
  int panel;
  /// Returns where prefetching got to.
  const void* (*run)(const GemmArgs&);
  bool takes_gaps = false;
  /// Whether `run` gives these rows and runs to the CPU's matrix instructions. Null if it has none.
  bool (*suits_matrix_unit)(int64_t rows, const DepthRun* runs, int64_t run_count) = nullptr;
};

/// Signed weights in panels of `GemmKernel::panel` columns, as a kernel of depth 4 reads them.
struct BytePanels {
  const void* weights;
  int64_t steps;  ///< The depth, in fours.
  int64_t columns;
};

/// A block is this much of the depth of one panel.
constexpr int kBlockDepth = 16;

/// What a block's weights allow, for any input, where products are summed in pairs to 16 bits.
enum class BlockKind : uint8_t {
  Tiny,         ///< Of the 8 weights that meet in 16 bits, those of each sign sum to 128 at most.
  Small,        ///< Their magnitudes sum to under 256, and they are `Unsaturated` too.
  Unsaturated,  ///< No pair of weights sums to more than 128 either way.
  Any,          ///< They have to be widened.
};

/// Rows of input, by block and then by row.
struct StagedRows {
  int64_t rows;
  uint8_t* bytes;
  /// The same as 16-bit words, the even ones of a block first. Null if no block has to be widened.
  uint8_t* words;
  int32_t* totals;  ///< Of each row; may be null.
};

/// `bias + input x matrix`, written for whole panels.
struct RowProductArgs {
  StagedRows input;
  BytePanels matrix;
  /// From `classify_blocks`, if there is one.
  const BlockKind* kinds;
  const int32_t* centers;
  const int32_t* bias;
  Rows<int32_t> sums;
};

/// One block of channels of a depthwise convolution, over some output rows of one image.
///
/// Input rows are interleaved `depth` at a time into scratch, so that one dot product covers
/// `depth` rows of a filter column. A "pass" interleaves the rows for `pass_rows` output rows. A
/// block narrower than the vector is folded: each part of the vector works on another pass.
struct DepthwiseArgs {
  Rows<const uint8_t> input;  ///< Pixels, from the block's first channel.
  int64_t input_height, input_width;
  int64_t output_width;
  int64_t first_row, end_row;
  int64_t kernel_width;
  int64_t stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
  int64_t row_groups;  ///< Interleaved groups for each pass.
  int terms;           ///< Weights too large for a byte are the sum of this many.
  int pass_rows;       ///< 1 or 2.
  /// Asks for no scratch to be used. It needs a 3x3 filter of one term, whose columns are adjacent
  /// and move by 1 or 2, one row in a pass, and no gate.
  bool slides;
  int channels;
  int fold;  ///< 1, 2 or 4.
  uint8_t input_zero_point;
  /// By row of the pass, term, row group and filter column: 4 vectors. Channels lie in the order of
  /// `packed_channel` here, in `bias`, the multipliers and the gate; in plain order for int32
  /// output.
  const void* weights;
  const int32_t* bias;
  SumOutput output;  ///< Pixels, from `first_row`.
  /// `row_groups` times the padded width, times 16 bytes for each lane.
  void* scratch;
};

/// The channel that lane `lane` of sum vector `vector` (0 to 3) holds, such that packing the four
/// vectors into bytes needs no shuffle across 128-bit lanes.
constexpr int packed_channel(int vector, int lane) { return lane / 4 * 16 + vector * 4 + lane % 4; }

enum class ResultType { Int32, Float, Byte };

/// Past this square, the gate of a GELU is 0 or 1 to within 1e-9.
constexpr float kGeluReach = 36;

/// The general epilogue, from int32 sums. Its float operations happen in the order of the fields.
struct FinishArgs {
  Extent extent;
  Rows<const int32_t> sums;
  const int32_t* bias = nullptr;
  /// For weights with a zero point: subtracts the row's sum of inputs times the column's.
  Rows<const int32_t> input_sums;
  const int32_t* weight_zero_points = nullptr;
  const float* row_multipliers = nullptr;
  const float* multipliers = nullptr;
  const float* offsets = nullptr;
  Rows<const float> float_residual;
  Rows<const uint8_t> byte_residual;
  float residual_scale = 0;
  int32_t residual_zero_point = 0;
  bool activates = false;
  Activation activation;          ///< One that `has_int8_form`.
  const float* slopes = nullptr;  ///< Of a leaky one, by column.
  /// GELU is x sigmoid(x p(min(x^2, kGeluReach))), where p has these terms, the constant first.
  float gelu_terms[5] = {};
  float low = 0, high = 0;
  Rows<const float> factors;  ///< One for each result, as in a gated linear unit.
  float byte_multiplier = 1;
  const float* byte_multipliers = nullptr;  ///< By column, in its place; the products may be huge.
  GateArgs gate;  ///< If it has pieces, in place of every float operation above.
  Rounding rounding;
  ResultType type = ResultType::Byte;
  Rows<void> output;
};

/// `rounding((a * a_multiplier + offset) + b * b_multiplier)`. The output may be `a` itself.
struct AddParameters {
  float a_multiplier = 0, b_multiplier = 0, offset = 0;
  Rounding rounding;
};

/// `rounding((a - a_zero_point) * (b - b_zero_point) * multiplier)`.
struct MultiplyParameters {
  int32_t a_zero_point = 0, b_zero_point = 0;
  float multiplier = 0;
  Rounding rounding;
};

/// `rounding(table[x] * multipliers[column] + offsets[column])`; the table may be null.
struct AffineParameters {
  const ByteTable* table;
  const float* multipliers;
  const float* offsets;
  Rounding rounding;
};

/// QuantizeLinear and DequantizeLinear. Signed bytes are unsigned ones with `flip` = 128.
struct LinearParameters {
  float scale = 1;
  Rounding rounding;
  uint8_t flip = 0;
  /// Whether quantizing multiplies by 1 / scale, which is several times as fast as dividing.
  bool by_reciprocal = false;
};

/// Input positions `first`, `first + step` and so on, of a window along one axis.
struct PoolSpan {
  int32_t first;
  int32_t count;
  int32_t divisor;  ///< The positions that an average counts, padding included if it should be.
};

/// One output row of a pool.
struct PoolArgs {
  Rows<const uint8_t> input;  ///< The image's pixels.
  int64_t input_width;
  int64_t channels;
  PoolSpan y;
  const PoolSpan* xs;
  int64_t output_width;
  int64_t step_y, step_x;
  Rows<void> output;
  /// An average is `rounding(float(sum - count * zero_point) * (multiplier / divisor))`.
  int32_t input_zero_point;
  float multiplier;
  Rounding rounding;
};

/// The two inputs that an output is mixed from along one axis.
struct ResizeTaps {
  int64_t indices[2];
  float weights[2];
};

/// One output row of a resize. Nearest copies the first tap, and linear gives
/// `rounding((mixed - zero_point) * multiplier)`.
struct ResizeArgs {
  Rows<const uint8_t> input;  ///< The image's pixels.
  int64_t input_width;
  int64_t channels;
  ResizeTaps y;
  const ResizeTaps* xs;
  int64_t output_width;
  Rows<uint8_t> output;
  int32_t input_zero_point;
  float multiplier;
  Rounding rounding;
};

/// `rounding(softmax(x * scale) * multiplier)`.
struct SoftmaxParameters {
  float scale;
  float multiplier;
  Rounding rounding;
};

/// Longer rows could overflow the sum of their exponentials.
constexpr int64_t kLongestSoftmax = 1 << 15;

/// Packs up to a panel of columns of a run-time matrix as `GemmArgs::weights`.
struct PackArgs {
  Rows<const uint8_t> matrix;
  uint8_t flip;  ///< 128 for unsigned elements, which are packed less 128.
  Extent extent;
  void* weights;
  int32_t* column_sums;
};

/// A row of Winograd F(4, 3) tiles. Transformed element `e` (0 to 35) of tile `t` lies at
/// `e * element_stride + t * tile_stride`.
struct WinogradInputArgs {
  /// The first pixel of each row, or null for padding. Whole vectors of channels are read.
  const uint8_t* rows[6];
  int64_t pixel_stride;
  int64_t width;
  int64_t first_column;  ///< Columns outside the width are padding.
  uint8_t zero_point;
  int64_t channels;
  int64_t tiles;
  int16_t* transformed;  ///< Whole vectors are written.
  int64_t element_stride, tile_stride;
};

/// Turns the 36 products of each of a row of tiles into 4x4 pixels of up to a panel of columns.
struct WinogradOutputArgs {
  const int32_t* products;
  int64_t element_stride, tile_stride;
  int64_t parts;  ///< Of the depth. Each has 36 elements, and their results are added.
  int64_t tiles;
  int64_t height, width;  ///< The output pixels that exist, from the first tile's corner.
  int64_t row_pixels;     ///< Output pixels from one row to the next.
  const int32_t* bias;
  int columns;
  SumOutput output;
};

/// `start + (sum - zero_point * weight_total) * (weight_scale * scale)`, where each row was
/// quantized with its own scale and zero point. The output may be `start`.
struct GateSumArgs {
  Extent extent;
  Rows<const int32_t> sums;
  const LinearParameters* inputs;
  const int32_t* weight_totals;
  const float* weight_scales;
  Rows<const float> start;
  Rows<float> output;
};

struct Kernels {
  const char* isa_name;
  int lanes;  ///< Of 32 bits, in a vector.
  GemmKernel gemm;
  GemmKernel word_gemm;  ///< For Winograd's method. Its `run` is null where that never pays.
  /// One vector of channels whose groups span `group_lanes` lanes, a power of 2; ungated bytes out.
  /// Each run's `begin` is a tap. Sum vector `v` holds channels `v`, `v + depth` and so on, as do
  /// bias and multipliers. Weights go by partner lane (XOR), tap and sum vector. May be null.
  void (*grouped_gemm)(const GemmArgs&, int group_lanes);
  void (*depthwise)(const DepthwiseArgs&);
  bool depthwise_slides;  ///< Whether it heeds `DepthwiseArgs::slides`.
  void (*finish)(const FinishArgs&);
  void (*pack)(const PackArgs&);
  void (*pack_bytes)(const PackArgs&);  ///< As `BytePanels`; ignores `column_sums`.
  /// Gives a kind for each block, by panel, and for each column what centering the inputs leaves
  /// out of its sum. Null where neither is needed.
  void (*classify_blocks)(const BytePanels&, BlockKind* kinds, int32_t* centers);
  void (*stage_rows)(Rows<const uint8_t>, const StagedRows&, int64_t depth);
  void (*multiply_matrix)(const RowProductArgs&);
  /// `values * factor`, in whole vectors. Integers wrap.
  void (*scale_integers)(int64_t count, const int32_t* values, int32_t factor, int32_t* out);
  void (*scale_floats)(int64_t count, const float* values, float factor, float* out);
  /// Makes the six elements in one row of transformed filters, each of `count` words. The filters
  /// are bytes plus 128: for each vector of words, half a vector for each of the 9 taps.
  void (*winograd_filters)(const uint8_t* filters, int64_t count, int row, int16_t* transformed);
  void (*winograd_input)(const WinogradInputArgs&);
  void (*winograd_output)(const WinogradOutputArgs&);
  void (*max_pool)(const PoolArgs&);
  void (*average_pool)(const PoolArgs&);
  void (*average_pool_to_floats)(const PoolArgs&);  ///< Without the rounding.
  void (*resize_nearest)(const ResizeArgs&);
  void (*resize_linear)(const ResizeArgs&);
  /// The scratch holds a row of floats, rounded up to `kChannelPadding`.
  void (*softmax)(Extent, Rows<const uint8_t>, Rows<uint8_t>, const SoftmaxParameters&,
                  void* scratch);
  /// Ignores the scale. Both arrays have rows of whole `4 * lanes`, all of which it spoils.
  /// A row of -infinity gives zeros.
  void (*softmax_of_floats)(Extent, Rows<float>, Rows<uint8_t>, const SoftmaxParameters&);

  /// Copies through the table if it is not null. The output may be the input.
  void (*map)(Extent, Rows<const uint8_t>, Rows<uint8_t>, const ByteTable*);
  void (*widen)(Extent, Rows<const uint8_t>, Rows<int16_t>);
  /// Alternates the columns of two inputs; the extent is that of each.
  void (*interleave)(Extent, Rows<const uint8_t>, Rows<const uint8_t>, Rows<uint8_t>,
                     const ByteTable*, const ByteTable*);
  void (*add)(Extent, Rows<const uint8_t>, Rows<const uint8_t>, Rows<uint8_t>,
              const AddParameters&);
  void (*multiply)(Extent, Rows<const uint8_t>, Rows<const uint8_t>, Rows<uint8_t>,
                   const MultiplyParameters&);
  void (*affine)(Extent, Rows<const uint8_t>, Rows<uint8_t>, const AffineParameters&);

  void (*quantize)(int64_t count, const float*, uint8_t*, const LinearParameters&);
  /// Quantizes three planes into pixels of three bytes.
  void (*quantize_rgb)(int64_t pixels, Rows<const float> planes, uint8_t*, const LinearParameters&);
  void (*dequantize)(int64_t count, const uint8_t*, float*, const LinearParameters&);
  /// Widens `range` (lowest, highest) to hold 0 and the values, NaNs aside.
  void (*extend_range)(int64_t count, const float*, float* range);

  void (*gate_sums)(const GateSumArgs&);
  /// `gates` are the sums before their activations, in ONNX's order, each `size` long.
  void (*lstm_cell)(int64_t size, const float* gates, float* cell, float* hidden);
  /// Multiplies by the reset gate. The output may be the input.
  void (*gru_reset)(int64_t size, const float* gates, const float* input, float* output);
  /// `state_term` completes the last gate's sum.
  void (*gru_update)(int64_t size, const float* gates, const float* state_term, float* hidden);

  const PairedKernels* paired = nullptr;  ///< In place of `word_gemm.run`, where that is faster.
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512VnniKernels;
/// For CPUs that also have VBMI, whose byte permutes make table lookups several times faster.
extern const Kernels kAvx512VnniVbmiKernels;
/// Those, for AMD's cores, which have two adders beside their two multipliers.
extern const Kernels kAvx512VnniPairedKernels;
/// The VBMI ones, with the dense product on the matrix unit.
extern const Kernels kAmxKernels;
extern const Kernels kNeonKernels;
extern const Kernels kNeonDotKernels;
/// Those, with the dense product by usmmla.
extern const Kernels kNeonI8mmKernels;

const Kernels& kernels_for(Isa isa);
/// For AVX-512 VNNI, the table that `kernels_for` would give on an Intel CPU without VBMI.
const Kernels& baseline_kernels_for(Isa isa);

}  // namespace octet::int8
