#pragma once

// The matrix product under Conv, ConvTranspose, Gemm, MatMul and the recurrent operators. A tile of
// sums stays in registers, and each sum takes its terms in order whatever the tile's shape.

#include "providers/fp32/kernels/elementwise.h"

namespace octet::fp32 {
namespace {

inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;

/// As many rows as leave registers for the weights, and for the rows' addresses.
constexpr int tile_rows(int vectors) {
  return kLanes == 4 && kRegisters == 16 ? 4 : 2 * vectors > kPanelVectors ? 6 : 8;
}

/// Walks through the upcoming weights at an even pace, a step for each term of each tile.
struct Prefetcher {
  uintptr_t address;
  uintptr_t step;
};

alignas(64) inline constexpr float kZeros[kStreamedPanels * kMaxPanelWidth] = {};

template <int kRows, int kVectors>
struct Tile {
  Vector sums[kRows][kVectors];

  /// Calls `body(sum, element, lanes)` with each sum's place in a matrix. `last` is the last vector
  /// of a row.
  template <typename Pointer, typename Body>
  OCTET_INLINE void visit(Pointer data, int64_t stride, Lanes last, const Body& body) {
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r, data += stride) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors - 1; ++v) body(sums[r][v], data + v * kLanes, AllLanes{});
      body(sums[r][kVectors - 1], data + (kVectors - 1) * kLanes, last);
    }
  }

  OCTET_INLINE void start(const PanelProduct& job, int64_t row, int64_t column, Lanes last) {
    const Rows<const float> from = job.start.data ? job.start : Rows<const float>{kZeros, 0};
    visit(from.data + row * from.stride + column, from.stride, last,
          [](Vector& sum, const float* first, auto lanes)
              OCTET_INLINE_LAMBDA { sum = lanes.load(first); });
  }

  /// Adds the residual, clamps and stores.
  OCTET_INLINE void finish(const PanelProduct& job, int64_t row, int64_t column, Lanes last) {
    if (const Rows<const float> residual = job.finish.residual; residual.data) {
      visit(residual.data + row * residual.stride + column, residual.stride, last,
            [](Vector& sum, const float* from, auto lanes)
                OCTET_INLINE_LAMBDA { sum = sum + lanes.load(from); });
    }
    for_each_bound(job.finish.bounds, [&](const auto& limit) OCTET_INLINE_LAMBDA {
      OCTET_EACH (i, kRows * kVectors) limit(sums[i / kVectors][i % kVectors]);
    });
    visit(job.out.data + row * job.out.stride + column, job.out.stride, last,
          [&](Vector& sum, float* to, auto lanes) OCTET_INLINE_LAMBDA { lanes.store(to, sum); });
  }

  OCTET_INLINE void add_term(const float* const* rows, int64_t k, const float* weights) {
    Vector factors[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) factors[v] = load(weights + v * kLanes);
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const float element = rows[r][k];
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = fma(element, factors[v], sums[r][v]);
    }
  }
};

/// Computes `tiles` tiles, one below the other.
template <int kRows, int kVectors>
void multiply_tiles(const PanelProduct& job, int64_t first_row, int64_t tiles,
                    Prefetcher prefetcher) {
  const Lanes last(job.extent.columns - (kVectors - 1) * kLanes);
  for (; tiles > 0; --tiles, first_row += kRows) {
    Tile<kRows, kVectors> tile;
    tile.start(job, first_row, 0, last);

    const float* rows[kRows];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = job.rows[first_row + r];
    const float* weights = job.weights;
    int64_t run = 0;
    do {
      int64_t k = job.row_offset + job.runs.offsets[run];
      const int64_t end = k + job.runs.length;
      do {
        // The narrowest tile has no load to spare.
        if constexpr (kVectors > 1) {
          __builtin_prefetch(reinterpret_cast<const void*>(prefetcher.address), 0, 2);
          prefetcher.address += prefetcher.step;
        }
        tile.add_term(rows, k, weights);
        weights += kVectors * kLanes;
      } while (++k != end);
    } while (++run != job.runs.count);

    tile.finish(job, first_row, 0, last);
  }
}

using TileKernel = void (*)(const PanelProduct&, int64_t, int64_t, Prefetcher);

template <int kVectors, int kRows = tile_rows(kVectors)>
TileKernel tile_kernel(int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_kernel<kVectors, kRows - 1>(rows);
  }
  return multiply_tiles<kRows, kVectors>;
}

template <int kVectors = kPanelVectors>
void multiply(const PanelProduct& job) {
  if constexpr (kVectors > 1) {
    if (job.extent.columns <= (kVectors - 1) * kLanes) return multiply<kVectors - 1>(job);
  }
  // Tiles differ by at most a row, since a very short one would wait for its own sums.
  constexpr int64_t kMostRows = tile_rows(kVectors);
  const int64_t tiles = (job.extent.rows + kMostRows - 1) / kMostRows;
  const int64_t short_rows = job.extent.rows / tiles;
  const int64_t long_tiles = job.extent.rows % tiles;
  const TileKernel kernels[] = {tile_kernel<kVectors>(short_rows),
                                tile_kernel<kVectors>(short_rows + 1)};

  const int64_t terms = job.runs.count * job.runs.length;
  const int64_t steps = tiles * terms;
  const int64_t step = lesser((job.upcoming_size * 4 + steps - 1) / steps, 64);
  Prefetcher prefetcher{reinterpret_cast<uintptr_t>(step > 0 ? job.upcoming : job.weights),
                        static_cast<uintptr_t>(step)};
  // What is left of the finish runs on a few tiles at a time, while they are in the nearest cache.
  const int64_t batch = job.finish.activation || job.finish.negative_slopes ? 4 : tiles;
  for (int64_t tile = 0, row = 0; tile < tiles;) {
    const bool is_long = tile < long_tiles;
    const int64_t count = lesser(batch, (is_long ? long_tiles : tiles) - tile);
    const int64_t rows = count * (short_rows + is_long);
    kernels[is_long](job, row, count, prefetcher);
    prefetcher.address += step * terms * count;
    finish_stored(job.finish, {rows, job.extent.columns},
                  {job.out.data + row * job.out.stride, job.out.stride});
    tile += count;
    row += rows;
  }
}

/// `kStreams` panels at a time, as many as the registers have room for.
template <int kRows, int kStreams>
void multiply_streams(const PanelProduct& job, int64_t step) {
  constexpr int64_t kWidth = kPanelVectors * kLanes;
  const Lanes whole(kLanes);
  const float* rows[kRows];
  OCTET_EACH (r, kRows) rows[r] = job.rows[r] + job.row_offset + job.runs.offsets[0];
  for (int64_t panel = 0; panel < kStreamedPanels; panel += kStreams) {
    Tile<kRows, kPanelVectors> tiles[kStreams];
    OCTET_EACH (s, kStreams) tiles[s].start(job, 0, (panel + s) * kWidth, whole);
    const float* weights = job.weights + panel * step;
    for (int64_t k = 0; k < job.runs.length; ++k, weights += kWidth) {
      OCTET_EACH (s, kStreams) tiles[s].add_term(rows, k, weights + s * step);
    }
    OCTET_EACH (s, kStreams) tiles[s].finish(job, 0, (panel + s) * kWidth, whole);
  }
}

inline void multiply_few(const PanelProduct& job, int64_t step) {
  static_assert(kFewRows == 3);
  (job.extent.rows == 1   ? multiply_streams<1, 4>
   : job.extent.rows == 2 ? multiply_streams<2, 2>
                          : multiply_streams<3, 2>)(job, step);
  finish_stored(job.finish, job.extent, job.out);
}

}  // namespace
}  // namespace octet::fp32
