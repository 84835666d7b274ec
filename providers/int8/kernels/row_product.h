#pragma once

// The product of some rows and a matrix of bytes. A block of the weights stays in registers while
// the rows pass and their sums are updated in memory. So the weights are read once, from several
// places at a time as the memory likes, and each block can have the cheapest exact arithmetic.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

template <typename V>
constexpr bool kHasPairSums = requires(typename V::I x) {
  V::pair_sums(x, x);
};

template <typename V>
struct Blocks {
  using O = Ops<V>;
  using I = typename V::I;
  using U = typename V::U;
  using W = typename V::W;
  typedef uint16_t Wrapping __attribute__((vector_size(kBytes<V>)));

  static constexpr int kVectors = V::kTileVectors;
  static constexpr int kPanel = kVectors * V::kLanes;
  static constexpr int kSteps = kBlockDepth / 4;
  static constexpr int kSize = kSteps * kVectors;  ///< In vectors.

  /// Block `index` of a panel. One that is short of depth or columns is completed in `spare`.
  static OCTET_INLINE const I* find(const BytePanels& matrix, int64_t panel, int64_t index,
                                    I* spare) {
    const I* first = static_cast<const I*>(matrix.weights) + panel * matrix.steps * kVectors;
    const int64_t steps = matrix.steps - index * kSteps;
    const int64_t columns = matrix.columns - panel * kPanel;
    if (__builtin_expect(steps >= kSteps && columns >= kPanel, 1)) return first + index * kSize;
    const int64_t vectors = O::template min<int64_t>((columns - 1) / V::kLanes + 1, kVectors);
    OCTET_EACH (i, kSize) {
      const int step = i / kVectors, v = i % kVectors;
      spare[i] = step < steps && v < vectors ? first[(index * kSteps + step) * vectors + v] : I{};
    }
    return spare;
  }

  static OCTET_INLINE W even_bytes(I weights) { return (W)((Wrapping)weights << 8) >> 8; }
  static OCTET_INLINE W odd_bytes(I weights) { return (W)weights >> 8; }
  static OCTET_INLINE I add_pairs(I sums, W words) {
    return V::dot_words(sums, (I)words, (I)(W{} + 1));
  }

  static OCTET_INLINE void add_bytes(const I* block, const uint8_t* in, const uint8_t* end,
                                     Rows<int32_t> out) {
    I weights[kSize];
    OCTET_EACH (i, kSize) weights[i] = block[i];
    do {
      I sums[kVectors];
      OCTET_EACH (v, kVectors) sums[v] = O::template load<I>(out.data + v * V::kLanes);
      OCTET_EACH (step, kSteps) {
        const I inputs = O::lane_of(in, step);
        OCTET_EACH (v, kVectors) {
          if constexpr (V::kDepth == 4) {
            sums[v] = O::template dot_lane<4>(sums[v], inputs, step, weights[step * kVectors + v]);
          } else {
            sums[v] = add_pairs(sums[v], V::pair_sums(inputs, weights[step * kVectors + v]));
          }
        }
      }
      OCTET_EACH (v, kVectors) O::store(out.data + v * V::kLanes, sums[v]);
      out.data += out.stride;
    } while ((in += kBlockDepth) != end);
  }

  /// Sums the whole block in 16 bits. With `kCenters` that may wrap on the way, but it ends within
  /// range because the sum starts at -128 times the weights, as if the inputs were centered.
  template <bool kCenters>
  static OCTET_INLINE void add_small(const I* block, const uint8_t* in, const uint8_t* end,
                                     Rows<int32_t> out) {
    I weights[kSize];
    Wrapping starts[kVectors] = {};
    OCTET_EACH (i, kSize) {
      weights[i] = block[i];
      if (kCenters)
        starts[i % kVectors] -= (Wrapping)V::pair_sums((I)(typename V::B{} + 128), weights[i]);
    }
    do {
      Wrapping sums[kVectors];
      OCTET_EACH (step, kSteps) {
        const I inputs = O::lane_of(in, step);
        OCTET_EACH (v, kVectors) {
          sums[v] = (step == 0 ? starts[v] : sums[v]) +
                    (Wrapping)V::pair_sums(inputs, weights[step * kVectors + v]);
        }
      }
      OCTET_EACH (v, kVectors) {
        int32_t* to = out.data + v * V::kLanes;
        O::store(to, (U)V::word_sums((W)sums[v]) + O::template load<U>(to));
      }
      out.data += out.stride;
    } while ((in += kBlockDepth) != end);
  }

  /// Half the block at a time, since the weights double as they are widened.
  static OCTET_INLINE void add_words(const I* block, const uint8_t* words, int64_t rows,
                                     Rows<int32_t> out) {
    OCTET_EACH (half, 2) {
      I weights[2][kSize / 2];
      OCTET_EACH (i, kSize / 2) {
        weights[0][i] = O::arranged((I)even_bytes(block[half * kSize / 2 + i]));
        weights[1][i] = O::arranged((I)odd_bytes(block[half * kSize / 2 + i]));
      }
      const uint8_t* in = words;
      int32_t* to = out.data;
      do {
        I sums[kVectors];
        OCTET_EACH (v, kVectors) sums[v] = O::template load<I>(to + v * V::kLanes);
        OCTET_EACH (i, kSteps) {
          const int step = i / 2, odd = i % 2, lane = half * kSteps / 2 + step;
          const I inputs = O::lane_of(in + odd * kBlockDepth, lane);
          OCTET_EACH (v, kVectors)
            sums[v] =
                O::template dot_lane<2>(sums[v], inputs, lane, weights[odd][step * kVectors + v]);
        }
        OCTET_EACH (v, kVectors) O::store(to + v * V::kLanes, sums[v]);
        to += out.stride;
      } while ((in += 2 * kBlockDepth) != words + rows * 2 * kBlockDepth);
    }
  }

  /// For a `Small` block, also adds to `centers` what `add_small` leaves out.
  static OCTET_INLINE BlockKind classify(const I* block, I* centers) {
    const auto magnitude = [](W x) { return O::max(x, -x); };
    W totals[kVectors] = {}, magnitudes[kVectors] = {};
    W largest_pair{}, largest_magnitude{};
    OCTET_EACH (i, kSize) {
      const W even = even_bytes(block[i]), odd = odd_bytes(block[i]);
      largest_pair = O::max(largest_pair, magnitude(even + odd));
      totals[i % kVectors] += even + odd;
      magnitudes[i % kVectors] += magnitude(even) + magnitude(odd);
      largest_magnitude = O::max(largest_magnitude, magnitudes[i % kVectors]);
    }
    // A sum of magnitudes plus the magnitude of the sum is twice the larger sign's share.
    W largest_share{};
    OCTET_EACH (v, kVectors)
      largest_share = O::max(largest_share, magnitudes[v] + magnitude(totals[v]));
    if (!V::any(largest_share > 256)) return BlockKind::Tiny;
    if (V::any(largest_pair > 128)) return BlockKind::Any;
    if (V::any(largest_magnitude > 255)) return BlockKind::Unsaturated;
    OCTET_EACH (v, kVectors) centers[v] = add_pairs(centers[v], totals[v] * 128);
    return BlockKind::Small;
  }
};

template <typename V>
void classify_blocks(const BytePanels& matrix, BlockKind* kinds, int32_t* centers) {
  using Block = Blocks<V>;
  typename V::I spare[Block::kSize];
  for (int64_t panel = 0; panel * Block::kPanel < matrix.columns; ++panel) {
    typename V::I sums[Block::kVectors] = {};
    for (int64_t index = 0; index * Block::kSteps < matrix.steps; ++index) {
      const typename V::I* block = Block::find(matrix, panel, index, spare);
      if constexpr (kHasPairSums<V>) {
        *kinds++ = Block::classify(block, sums);
      } else {
        *kinds++ = BlockKind::Unsaturated;
        OCTET_EACH (v, Block::kVectors)
          sums[v] = Ops<V>::with_lack(sums[v], block + v, Block::kSteps, Block::kVectors);
      }
    }
    __builtin_memcpy(centers + panel * Block::kPanel, sums, sizeof sums);
  }
}

template <typename V>
constexpr auto classify_blocks_or_null() -> decltype(Kernels::classify_blocks) {
  if constexpr (kHasPairSums<V> || kFlipsInputs<V>) return classify_blocks<V>;
  return nullptr;
}

template <typename V>
void stage_rows(Rows<const uint8_t> in, const StagedRows& out, int64_t depth) {
  typedef uint16_t Piece __attribute__((vector_size(kBlockDepth)));
  const StagedRows to = out;
  for (int64_t row = 0; row < to.rows; ++row, in.data += in.stride) {
    for (int64_t k = 0, at = row * kBlockDepth; k < depth;
         k += kBlockDepth, at += to.rows * kBlockDepth) {
      Piece piece{};
      if (k + kBlockDepth <= depth) {
        __builtin_memcpy(&piece, in.data + k, kBlockDepth);
      } else {
        uint8_t last[kBlockDepth] = {};
        __builtin_memcpy(last, in.data + k, depth - k);
        __builtin_memcpy(&piece, last, kBlockDepth);
      }
      Ops<V>::store(to.bytes + at, kFlipsInputs<V> ? piece ^ 0x8080 : piece);
      if (to.words == nullptr) continue;
      Ops<V>::store(to.words + 2 * at, piece & 255);
      Ops<V>::store(to.words + 2 * at + kBlockDepth, piece >> 8);
    }
    if (to.totals == nullptr) continue;
    uint32_t total = 0;
    for (int64_t k = 0; k < depth; ++k) total += in.data[k];
    to.totals[row] = static_cast<int32_t>(total);
  }
}

/// With `kOneRow`, the loops over rows go. With `kManyRows`, time goes into arithmetic rather than
/// into waiting: `add_small` repays its set-up, and the weights are prefetched meanwhile.
template <typename V, bool kOneRow, bool kManyRows>
__attribute__((noinline)) void multiply_blocks(const RowProductArgs& shared) {
  using Block = Blocks<V>;
  using O = Ops<V>;
  using U = typename V::U;
  constexpr int64_t kStreams = 4;
  constexpr int kPrefetchBytes = 512;
  const RowProductArgs args = shared;
  const int64_t rows = kOneRow ? 1 : args.input.rows;
  const int64_t blocks = (args.matrix.steps + Block::kSteps - 1) / Block::kSteps;
  const int64_t panels = (args.matrix.columns + Block::kPanel - 1) / Block::kPanel;
  for (int64_t column = 0; column < panels * Block::kPanel; column += V::kLanes) {
    U start = O::template load<U>(args.bias + column);
    if (kFlipsInputs<V> || (kHasPairSums<V> && kManyRows))
      start += O::template load<U>(args.centers + column);
    for (int64_t row = 0; row < rows; ++row)
      O::store(args.sums.data + row * args.sums.stride + column, start);
  }

  typename V::I spare[Block::kSize];
  const int64_t stream_panels = (panels + kStreams - 1) / kStreams;
  for (int64_t first = 0; first < stream_panels; ++first) {
    for (int64_t index = 0; index < blocks; ++index) {
      const int64_t at = index * rows * kBlockDepth;
      const uint8_t* in = args.input.bytes + at;
      const uint8_t* end = in + rows * kBlockDepth;
      for (int64_t panel = first; panel < panels; panel += stream_panels) {
        const typename V::I* block = Block::find(args.matrix, panel, index, spare);
        const Rows<int32_t> sums{args.sums.data + panel * Block::kPanel, args.sums.stride};
        if constexpr (kManyRows) {
          OCTET_EACH (line, Block::kSize * kBytes<V> / 64)
            __builtin_prefetch(reinterpret_cast<const char*>(block) + kPrefetchBytes + 64 * line);
        }
        if constexpr (V::kDepth == 4) {
          Block::add_bytes(block, in, end, sums);
        } else if constexpr (kHasPairSums<V>) {
          const BlockKind kind = args.kinds[panel * blocks + index];
          if (kManyRows && kind == BlockKind::Tiny) {
            Block::template add_small<false>(block, in, end, sums);
          } else if (kManyRows && kind == BlockKind::Small) {
            Block::template add_small<true>(block, in, end, sums);
          } else if (kind != BlockKind::Any) {
            Block::add_bytes(block, in, end, sums);
          } else {
            Block::add_words(block, args.input.words + 2 * at, rows, sums);
          }
        } else {
          Block::add_words(block, args.input.words + 2 * at, rows, sums);
        }
      }
    }
  }
}

template <typename V>
void multiply_matrix(const RowProductArgs& args) {
  if (args.input.rows == 1) return multiply_blocks<V, true, false>(args);
  if (args.input.rows < 4) return multiply_blocks<V, false, false>(args);
  multiply_blocks<V, false, true>(args);
}

}  // namespace octet::int8
