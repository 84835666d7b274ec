#pragma once

// The matrix product behind every dense convolution, Gemm and MatMul.

#include "providers/int8/kernels/gate.h"

namespace octet::int8 {

/// Of the four vectors that make one of bytes, how many a row of a tile takes.
constexpr int slots_of(int vectors) { return vectors == 3 ? 4 : vectors; }

template <typename V, int kVectors>
using TileGate = GateRounder<V, slots_of(kVectors)>;

/// Requantizes a tile of sums and stores it. Narrow tiles pack several rows into one vector.
template <typename V, int kRows, int kVectors>
class TileWriter {
 public:
  using O = Ops<V>;
  using I = typename V::I;
  using F = typename V::F;

  OCTET_INLINE TileWriter(const SumOutput& output, int columns, const TileGate<V, kVectors>* gate)
      : output_(output),
        gate_(gate),
        adjacent_(columns == kSlots * V::kLanes && output.stride == columns) {
    OCTET_UNROLL
    for (int i = 0; i < kRowsPerPack; ++i) parts_[i] = V::part(i * kSlots * V::kLanes, columns);
  }

  OCTET_INLINE void write_sums(int64_t first_row, const I (*sums)[kVectors]) const {
    const int64_t stride = output_.stride;
    int32_t* out = static_cast<int32_t*>(output_.data) + first_row * stride;
    OCTET_EACH (row, kRows) {
      OCTET_EACH (v, kVectors) O::store(out + v * V::kLanes, sums[row][v]);
      out += stride;
    }
  }

  OCTET_INLINE void write(int64_t first_row, const I (*sums)[kVectors]) const {
    if (output_.multipliers == nullptr) return write_sums(first_row, sums);
    const int64_t stride = output_.stride;
    uint8_t* out = static_cast<uint8_t*>(output_.data) + first_row * stride;
    if (gate_ != nullptr) return write_gated<0>(sums, out, stride);
    const Rounder<V> rounder(output_.rounding);
    F multipliers[kVectors];
    OCTET_EACH (v, kVectors)
      multipliers[v] = O::template load<F>(output_.multipliers + v * V::kLanes);
    OCTET_EACH (pack, kPacks) {
      F scaled[4];
      OCTET_EACH (i, 4)
        scaled[i] = O::to_float(in_slot(sums, 4 * pack + i)) * multipliers[vector_of(i)];
      store(pack, rounder(scaled), out, stride);
    }
  }

 private:
  static constexpr int kSlots = slots_of(kVectors);
  static constexpr int kRowsPerPack = 4 / kSlots;
  static constexpr int kPacks = (kRows + kRowsPerPack - 1) / kRowsPerPack;

  /// Slots that the tile does not fill repeat its last row or vector.
  static OCTET_INLINE int vector_of(int slot) { return O::min(slot % kSlots, kVectors - 1); }
  static OCTET_INLINE I in_slot(const I (*sums)[kVectors], int slot) {
    return sums[O::min(slot / kSlots, kRows - 1)][vector_of(slot)];
  }

  template <int kFirst>
  OCTET_INLINE void write_gated(const I (*sums)[kVectors], uint8_t*& out, int64_t stride) const {
    constexpr int kCount = V::kRegisters == 32 && kFirst + 1 < kPacks ? 2 : 1;
    I slots[4 * kCount];
    OCTET_EACH (i, 4 * kCount) slots[i] = in_slot(sums, 4 * kFirst + i);
    typename V::B bytes[kCount];
    (*gate_)(slots, bytes);
    OCTET_EACH (i, kCount) store(kFirst + i, bytes[i], out, stride);
    if constexpr (kFirst + kCount < kPacks) write_gated<kFirst + kCount>(sums, out, stride);
  }

  /// Moves `out` on.
  OCTET_INLINE void store(int pack, typename V::B packed, uint8_t*& out, int64_t stride) const {
    const auto bytes = V::gather_packed(packed);
    if (kRowsPerPack > 1 && (pack + 1) * kRowsPerPack <= kRows && adjacent_) {
      O::store(out, bytes);
      out += kBytes<V>;
      return;
    }
    OCTET_EACH (i, kRowsPerPack) {
      if (pack * kRowsPerPack + i < kRows) V::store_part(out, bytes, parts_[i]);
      out += stride;
    }
  }

  const SumOutput& output_;
  const TileGate<V, kVectors>* gate_;
  bool adjacent_;  ///< Whether the rows of a pack lie in memory as they do in the vector.
  typename V::Part parts_[kRowsPerPack];
};

/// Runs `tiles` tiles of `kRows` pixels from `row`, and returns where prefetching got to.
template <typename V, int kDepth, int kRows, int kVectors>
__attribute__((noinline)) const char* gemm_tiles(const GemmArgs& args,
                                                 const TileGate<V, kVectors>* gate, int64_t row,
                                                 int64_t tiles, const char* prefetch) {
  using O = Ops<V>;
  using I = typename V::I;
  const TileWriter<V, kRows, kVectors> writer(args.output, args.columns, gate);
  const int64_t prefetch_step = args.prefetch.step;
  const uint64_t gap = static_cast<uint64_t>(args.weight_gap) / kBytes<V>;

  for (; tiles > 0; --tiles, row += kRows) {
    const uint8_t* pixels[kRows];
    I sums[kRows][kVectors];
    OCTET_UNROLL
    for (int r = 0; r < kRows; ++r) {
      pixels[r] = args.input + (args.origins[row + r] - args.origin_base) * args.pixel_bytes;
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = O::template load<I>(args.bias + v * V::kLanes);
      }
    }
    const auto* weights = static_cast<const I*>(args.weights);
    const DepthRun* run = args.runs;
    do {
      int64_t at = run->begin;
      const int64_t end = run->end;
      const auto add_step = [&](int lane, const auto& inputs_at) OCTET_INLINE_LAMBDA {
        I columns[kVectors];
        OCTET_EACH (v, kVectors) columns[v] = O::arranged(weights[v]);
        weights += kVectors;
        __builtin_prefetch(prefetch, 0, 2);
        prefetch += prefetch_step;
        OCTET_EACH (r, kRows) {
          const I inputs = O::flipped(inputs_at(pixels[r] + at));
          OCTET_EACH (v, kVectors)
            sums[r][v] = O::template dot_lane<kDepth>(sums[r][v], inputs, lane, columns[v]);
        }
      };
      if constexpr (kMultipliesByLane<V>) {
        for (; at + kBytes<V> <= end; at += kBytes<V>) {
          OCTET_EACH (lane, V::kLanes)
            add_step(lane, [](const uint8_t* from)
                               OCTET_INLINE_LAMBDA { return O::template load<I>(from); });
        }
        if (at == end) continue;
      }
      do {
        add_step(0, [](const uint8_t* from)
                        OCTET_INLINE_LAMBDA { return I{} + O::template load<int32_t>(from); });
        at += 4;
      } while (at < end);
    } while (weights += gap, ++run != args.runs + args.run_count);
    if constexpr (kDepth != V::kDepth) {
      // Where bytes can be multiplied, products of words are only Winograd's, which stay sums.
      writer.write_sums(row, sums);
      continue;
    }
    if (__builtin_expect(args.row_bias != nullptr, 0)) {
      OCTET_EACH (r, kRows) {
        const auto term = static_cast<uint32_t>(args.row_bias[(row + r) * V::kLanes]);
        OCTET_EACH (v, kVectors) sums[r][v] = (I)((typename V::U)sums[r][v] + term);
      }
    }
    writer.write(row, sums);
  }
  return prefetch;
}

template <int kHeight, typename Body>
OCTET_INLINE void with_tile_height(int64_t height, int64_t row, int64_t tiles, const Body& body) {
  if constexpr (kHeight > 1) {
    if (height < kHeight) return with_tile_height<kHeight - 1>(height, row, tiles, body);
  }
  body.template operator()<kHeight>(row, tiles);
}

/// Calls `body<height>(first row, tiles)` once or twice. The rows are shared out evenly, so that 49
/// become tiles of 6 and 5 rather than leaving one over.
template <int kTallest, typename Body>
OCTET_INLINE void in_even_tiles(int64_t rows, const Body& body) {
  const int64_t tiles = (rows + kTallest - 1) / kTallest;
  const int64_t height = rows / tiles;
  const int64_t taller = rows % tiles;
  if (taller > 0) with_tile_height<kTallest>(height + 1, 0, taller, body);
  with_tile_height<kTallest>(height, taller * (height + 1), tiles - taller, body);
}

template <typename V, int kDepth, int kVectors>
OCTET_INLINE const void* gemm_rows(const GemmArgs& args) {
  constexpr int kTallest = kVectors == V::kTileVectors ? V::kTileRows : V::kNarrowTileRows;
  const char* prefetch =
      static_cast<const char*>(args.prefetch.start ? args.prefetch.start : args.runs);
  with_gate<V, slots_of(kVectors)>(args.output, [&](const auto* gate) OCTET_INLINE_LAMBDA {
    in_even_tiles<kTallest>(
        args.rows, [&]<int kRows>(int64_t row, int64_t tiles) OCTET_INLINE_LAMBDA {
          prefetch = gemm_tiles<V, kDepth, kRows, kVectors>(args, gate, row, tiles, prefetch);
        });
  });
  return prefetch;
}

template <typename V, int kDepth, int kVectors = V::kTileVectors>
const void* gemm(const GemmArgs& args) {
  if constexpr (kVectors > 1) {
    if (args.columns <= (kVectors - 1) * V::kLanes) return gemm<V, kDepth, kVectors - 1>(args);
  }
  if constexpr (kFlipsInputs<V>) {
    using I = typename V::I;
    int64_t steps = 0;
    for (int64_t i = 0; i < args.run_count; ++i)
      steps += (args.runs[i].end - args.runs[i].begin) / 4;
    I bias[kVectors];
    OCTET_EACH (v, kVectors) {
      bias[v] = Ops<V>::with_lack(Ops<V>::template load<I>(args.bias + v * V::kLanes),
                                  static_cast<const I*>(args.weights) + v, steps, kVectors);
    }
    GemmArgs corrected = args;
    corrected.bias = reinterpret_cast<const int32_t*>(bias);
    return gemm_rows<V, kDepth, kVectors>(corrected);
  } else {
    return gemm_rows<V, kDepth, kVectors>(args);
  }
}

template <typename V, int kDepth>
void pack_panel(const PackArgs& args) {
  using O = Ops<V>;
  using I = typename V::I;
  using B = typename V::B;
  using W = typename V::W;
  const int64_t vectors = (args.extent.columns + V::kLanes - 1) / V::kLanes;
  const auto part = V::part(0, args.extent.columns);
  [[maybe_unused]] const I ones = I{} + (kDepth == 4 ? 0x01010101 : 0x00010001);
  // Bytes are made signed, and words unsigned until they have been widened.
  const B flip = B{} + static_cast<uint8_t>(kDepth == 4 ? args.flip : args.flip ^ 128);
  I sums[4] = {};
  auto* out = static_cast<I*>(args.weights);
  for (int64_t first = 0; first < args.extent.rows; first += kDepth, out += vectors) {
    B rows[kDepth];
    OCTET_UNROLL
    for (int i = 0; i < kDepth; ++i) {
      const uint8_t* row = args.matrix.data + (first + i) * args.matrix.stride;
      rows[i] = first + i < args.extent.rows
                    ? V::scatter_packed(V::load_part(B{}, row, part)) ^ flip
                    : B{} + (kDepth == 4 ? 0 : 128);
    }
    I packed[4];
    O::template interleave_rows<kDepth>(rows, packed);
    OCTET_UNROLL
    for (int v = 0; v < V::kTileVectors; ++v) {
      if (kDepth == 2) packed[v] = (I)((W)packed[v] - 128);
      if constexpr (kDepth == V::kDepth)
        sums[v] = O::template dot<kDepth>(sums[v], ones, O::arranged(packed[v]));
      if (v < vectors) out[v] = packed[v];
    }
  }
  if (args.column_sums == nullptr) return;
  for (int v = 0; v < V::kTileVectors; ++v) O::store(args.column_sums + v * V::kLanes, sums[v]);
}

}  // namespace octet::int8
