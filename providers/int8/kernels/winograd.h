#pragma once

// The three transforms of integer Winograd F(4, 3). providers/int8/winograd_conv.cpp
// explains why the result is exact.

#include "providers/int8/kernels/gemm.h"

namespace octet::int8 {

/// One row of the scaled G, times three weights.
template <typename V, typename W = typename V::W>
OCTET_INLINE W winograd_mix(int row, W a, W b, W c) {
  if (row == 0 || row == 5) return (row == 0 ? a : c) * 6;
  if (row <= 2) return row == 1 ? (a + c) + b : (a + c) - b;
  return row == 3 ? (a + c * 4) + b * 2 : (a + c * 4) - b * 2;
}

template <typename V, int kRow = 5>
void winograd_filters(const uint8_t* filters, int64_t count, int row, int16_t* transformed) {
  if constexpr (kRow > 0) {
    if (row < kRow) return winograd_filters<V, kRow - 1>(filters, count, row, transformed);
  }
  using W = typename V::W;
  constexpr int kWords = 2 * V::kLanes;
  const W offset = winograd_mix<V>(kRow, W{} + 128, W{} + 128, W{} + 128);
  for (int64_t at = 0; at < count; at += kWords, filters += 9 * kWords) {
    const auto tap = [&](int i)
                         OCTET_INLINE_LAMBDA { return V::load_widened(filters + i * kWords); };
    W g[3];
    OCTET_EACH (x, 3) g[x] = winograd_mix<V>(kRow, tap(x), tap(3 + x), tap(6 + x)) - offset;
    OCTET_EACH (x, 6)
      Ops<V>::store(transformed + x * count + at, winograd_mix<V>(x, g[0], g[1], g[2]));
  }
}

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
  const W padding = W{} + static_cast<int16_t>(args.zero_point);
  for (int64_t channel = 0; channel < args.channels; channel += 2 * V::kLanes) {
    // Transformed columns; a tile shares two with the one before it.
    W columns[6][6];
    int64_t next = args.first_column;
    const auto transform_column = [&](W(&column)[6]) OCTET_INLINE_LAMBDA {
      W pixels[6];
      OCTET_EACH (y, 6) pixels[y] = padding;
      if (next >= 0 && next < args.width) {
        const int64_t at = next * args.pixel_stride + channel;
        OCTET_EACH (y, 6) {
          if (__builtin_expect(args.rows[y] != nullptr, 1))
            pixels[y] = V::load_widened(args.rows[y] + at);
        }
      }
      winograd_spread<V>(pixels, column);
      ++next;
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

/// A^T along one axis, modulo 2^32, with the factors that the weights lack. The results are 24, 12,
/// 6 and 6 times too large.
template <typename V>
OCTET_INLINE void winograd_collect(const typename V::U (&m)[6], typename V::U (&y)[4]) {
  const auto sum12 = m[1] + m[2];
  const auto difference12 = m[1] - m[2];
  const auto sum34 = m[3] + m[4];
  const auto difference34 = m[3] - m[4];
  y[0] = m[0] + sum34 - sum12 * 4;
  y[1] = difference34 - difference12 * 2;
  y[2] = sum34 - sum12;
  y[3] = m[5] + difference34 * 2 - difference12;
}

/// The 4x4 sums of one tile for one vector of columns, added to as many starting values.
template <typename V, int kVectors>
__attribute__((noinline)) void winograd_tile(const int32_t* products, int64_t element_stride,
                                             const void* start, int64_t start_bytes,
                                             typename V::I* sums) {
  using U = typename V::U;
  using I = typename V::I;
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  constexpr int kTwos[4] = {3, 2, 1, 1};
  U rows[6][4];
  OCTET_EACH (y, 6) {
    U row[6];
    OCTET_EACH (x, 6) row[x] = Ops<V>::template load<U>(products + (y * 6 + x) * element_stride);
    winograd_collect<V>(row, rows[y]);
  }
  OCTET_EACH (x, 4) {
    U column[6], result[4];
    OCTET_EACH (y, 6) column[y] = rows[y][x];
    winograd_collect<V>(column, result);
    OCTET_EACH (y, 4) {
      const int pixel = y * 4 + x;
      const I sum = (I)(result[y] * kInverseOfNine) >> (kTwos[y] + kTwos[x]);
      const U before =
          Ops<V>::template load<U>(static_cast<const char*>(start) + pixel * start_bytes);
      sums[pixel * kVectors] = (I)((U)sum + before);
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
      const int32_t* products = args.products + tile * args.tile_stride + v * V::kLanes;
      I* own = &sums[0][0][v];
      winograd_tile<V, kVectors>(products, args.element_stride, args.bias + v * V::kLanes, 0, own);
      for (int64_t part = 1; part < args.parts; ++part) {
        winograd_tile<V, kVectors>(products + part * 36 * args.element_stride, args.element_stride,
                                   own, sizeof sums[0][0], own);
      }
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
