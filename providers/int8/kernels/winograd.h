#pragma once

// The input and output transforms of integer Winograd F(4, 3). providers/int8/winograd_conv.cpp
// explains why the result is exact.

#include "providers/int8/kernels/gemm.h"

namespace octet::int8 {

/// B^T along one axis. Two rounds take bytes to at most 100 * 255, which fits int16.
template <typename V>
OCTET_INLINE void winograd_spread(const typename V::W (&d)[6], typename V::W (&t)[6]) {
  const auto d42 = d[4] - d[2];
  const auto d31 = d[3] - d[1];
  const auto even = d[4] - d[2] * 4;
  const auto odd = d[3] - d[1] * 4;
  t[0] = (d[0] - d[2]) * 4 + d42;
  t[1] = even + odd;
  t[2] = even - odd;
  t[3] = d42 + d31 * 2;
  t[4] = d42 - d31 * 2;
  t[5] = (d[5] - d[3]) - d31 * 4;
}

template <typename V>
void winograd_input(const WinogradInputArgs& shared) {
  using W = typename V::W;
  const WinogradInputArgs args = shared;
  for (int64_t channel = 0; channel < args.channels; channel += 2 * V::kLanes) {
    // Transformed columns; a tile shares two with the one before it.
    W columns[6][6];
    const uint8_t* next = args.input.data + channel;
    const auto transform_column = [&](W(&column)[6]) __attribute__((always_inline)) {
      W pixels[6];
      OCTET_UNROLL
      for (int y = 0; y < 6; ++y) pixels[y] = V::load_widened(next + y * args.row_stride);
      winograd_spread<V>(pixels, column);
      next += args.input.stride;
    };
    transform_column(columns[4]);
    transform_column(columns[5]);
    for (int64_t tile = 0; tile < args.tiles; ++tile) {
      OCTET_UNROLL
      for (int i = 0; i < 12; ++i) columns[i / 6][i % 6] = columns[4 + i / 6][i % 6];
      OCTET_UNROLL
      for (int x = 2; x < 6; ++x) transform_column(columns[x]);
      int16_t* out = args.transformed + tile * args.tile_stride + channel;
      OCTET_UNROLL
      for (int y = 0; y < 6; ++y) {
        W row[6], result[6];
        OCTET_UNROLL
        for (int x = 0; x < 6; ++x) row[x] = columns[x][y];
        winograd_spread<V>(row, result);
        OCTET_UNROLL
        for (int x = 0; x < 6; ++x, out += args.element_stride) Ops<V>::store(out, result[x]);
      }
    }
  }
}

/// A^T along one axis, modulo 2^32. The last product is short of a factor of 4.
template <typename V>
OCTET_INLINE void winograd_collect(const typename V::U (&m)[6], typename V::U (&y)[4]) {
  const auto sum12 = m[1] + m[2];
  const auto difference12 = m[1] - m[2];
  const auto sum34 = m[3] + m[4];
  const auto twice_difference34 = (m[3] - m[4]) * 2;
  y[0] = m[0] + sum12 + sum34;
  y[1] = difference12 + twice_difference34;
  y[2] = sum12 + sum34 * 4;
  y[3] = difference12 + (twice_difference34 + m[5]) * 4;
}

/// The 4x4 sums of one tile for one vector of columns.
template <typename V>
OCTET_INLINE void winograd_tile(const int32_t* products, int64_t element_stride, typename V::I bias,
                                typename V::I* sums, int64_t sum_stride) {
  using U = typename V::U;
  using I = typename V::I;
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  U rows[6][4];
  OCTET_UNROLL
  for (int y = 0; y < 6; ++y) {
    U row[6];
    OCTET_UNROLL
    for (int x = 0; x < 6; ++x, products += element_stride) {
      row[x] = Ops<V>::template load<U>(products);
    }
    winograd_collect<V>(row, rows[y]);
  }
  OCTET_UNROLL
  for (int x = 0; x < 4; ++x) {
    U column[6], result[4];
    OCTET_UNROLL
    for (int y = 0; y < 6; ++y) column[y] = rows[y][x];
    winograd_collect<V>(column, result);
    OCTET_UNROLL
    for (int y = 0; y < 4; ++y) {
      sums[(y * 4 + x) * sum_stride] = (I)((U)((I)(result[y] * kInverseOfNine) >> 6) + (U)bias);
    }
  }
}

template <typename V, int kVectors>
OCTET_INLINE void write_winograd_tiles(const WinogradOutputArgs& args,
                                       const TileGate<V, kVectors>* gate) {
  using I = typename V::I;
  const TileWriter<V, 4, kVectors> row_writer(args.output, args.columns, gate);
  const TileWriter<V, 1, kVectors> pixel_writer(args.output, args.columns, gate);
  for (int64_t tile = 0; tile < args.tiles; ++tile) {
    I sums[4][4][kVectors];
    _Pragma("GCC unroll 1") for (int v = 0; v < kVectors; ++v) {
      winograd_tile<V>(args.products + tile * args.tile_stride + v * V::kLanes, args.element_stride,
                       Ops<V>::template load<I>(args.bias + v * V::kLanes), &sums[0][0][v],
                       kVectors);
    }
    const int64_t width = args.width - tile * 4;
    _Pragma("GCC unroll 1") for (int64_t y = 0; y < args.height; ++y) {
      const int64_t pixel = y * args.row_pixels + tile * 4;
      if (width >= 4) {
        row_writer.write(pixel, sums[y]);
        continue;
      }
      for (int64_t x = 0; x < width; ++x) pixel_writer.write(pixel + x, &sums[y][x]);
    }
  }
}

template <typename V, int kVectors = V::kTileVectors>
void winograd_output(const WinogradOutputArgs& shared) {
  if constexpr (kVectors > 1) {
    if (shared.columns <= (kVectors - 1) * V::kLanes) {
      return winograd_output<V, kVectors - 1>(shared);
    }
  }
  const WinogradOutputArgs args = shared;
  with_gate<V, slots_of(kVectors)>(args.output, [&](const auto* gate) OCTET_INLINE_LAMBDA {
    write_winograd_tiles<V, kVectors>(args, gate);
  });
}

}  // namespace octet::int8
