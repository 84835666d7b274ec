#pragma once

// Block-quantized weights times rows that are rounded to int8 in the same blocks. A block's sum is
// exact. It is then scaled and added in float, in the order of the depth and with nothing fused.
//
// Shifting and masking a word of codes gives the operands of its dot products, each with every
// second, fourth or eighth code. A rounded row has its elements in that order too.

#include "providers/int8/kernels/block_tables.h"
#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

enum class BlockDot {
  Bytes,
  Flipped,  ///< Bytes whose top bit would be taken for a sign, and is flipped.
  Pairs,    ///< Summed in 16 bits, which 32 codes of up to four bits cannot overflow.
  Words,
};

/// The products of `kRows` rows and `kVectors` vectors of columns, a block at a time.
template <typename V, BlockDot kDot, int kRows, int kVectors>
struct BlockTile {
  using O = Ops<V>;
  using I = typename V::I;
  using U = typename V::U;
  using F = typename V::F;
  using W = typename V::W;
  static constexpr int kDepth = kDot == BlockDot::Words ? 2 : 4;
  static constexpr int kPitch = kVectors * kBytes<V>;

  /// The operands in a word of codes. At 0 bits, words are operands already.
  static constexpr int fields(int bits) { return bits == 0 ? 1 : 32 / kDepth / bits; }

  template <int kBits>
  static OCTET_INLINE I operand(const uint8_t* lines, int step) {
    const U word = O::template load<U>(lines + step / fields(kBits) * int64_t{kPitch});
    if constexpr (kBits == 0) return (I)word;
    if constexpr (fields(kBits) == 1) return O::flipped((I)word);
    constexpr uint32_t kMask = ((1U << kBits) - 1) * (kDepth == 2 ? 0x00010001U : 0x01010101U);
    return O::arranged((I)(word >> (step % fields(kBits) * kBits) & kMask));
  }

  /// Adds the products of `kRun` places along the depth.
  template <int kBits, int kRun>
  static OCTET_INLINE void add_run(const uint8_t* lines, const uint8_t* const* rows, int64_t at,
                                   I (&totals)[kRows][kVectors]) {
    [[maybe_unused]] W pairs[kRows][kVectors] = {};
    OCTET_EACH (step, kRun / kDepth) {
      I codes[kVectors];
      OCTET_EACH (v, kVectors) codes[v] = operand<kBits>(lines + v * int64_t{kBytes<V>}, step);
      OCTET_EACH (r, kRows) {
        const I x = O::lane_of(rows[r] + at + step / 4 * int64_t{16}, step % 4);
        OCTET_EACH (v, kVectors) {
          if constexpr (kDot == BlockDot::Pairs) {
            W sum = pairs[r][v] + V::pair_sums(codes[v], x);
            asm("" : "+x"(sum));  // Or the additions are regrouped, and spill.
            pairs[r][v] = sum;
          } else if constexpr (kMultipliesByLane<V>) {
            totals[r][v] = V::dot_lane(totals[r][v], x, step % 4, codes[v]);
          } else {
            totals[r][v] = O::template dot<kDepth>(totals[r][v], codes[v], x);
          }
        }
      }
    }
    if constexpr (kDot == BlockDot::Pairs) {
      OCTET_EACH (r, kRows) {
        OCTET_EACH (v, kVectors) totals[r][v] += V::word_sums(pairs[r][v]);
      }
    }
  }

  /// `lines` is at the block's scales, and the rows' block is `at` bytes in. `zeros` is null if the
  /// codes are centered.
  template <int kBits, int kRun, bool kOneRun>
  static OCTET_INLINE void add_block(const uint8_t* lines, const uint8_t* zeros, int64_t length,
                                     const uint8_t* const* rows, int64_t at,
                                     F (&sums)[kRows][kVectors]) {
    I totals[kRows][kVectors] = {};
    if constexpr (kDot == BlockDot::Flipped) {
      OCTET_EACH (r, kRows) {
        // The sum in the header has already been multiplied by 128 if the codes are centered.
        const float lack = O::template load<float>(rows[r] + at + 4) * (zeros ? 128.F : 1.F);
        OCTET_EACH (v, kVectors) totals[r][v] += static_cast<int32_t>(lack);
      }
    }
    for (int64_t run = 0; run < (kOneRun ? 1 : length / kRun); ++run) {
      add_run<kBits, kRun>(lines + (1 + run * (kRun / kDepth / fields(kBits))) * kPitch, rows,
                           at + kRoundedHeaderBytes + run * (kRun * 4 / kDepth), totals);
    }
    const auto add = [&](const auto& corrected) OCTET_INLINE_LAMBDA {
      OCTET_EACH (r, kRows) {
        const F scale = O::splat(O::template load<float>(rows[r] + at));
        const F total = O::splat(O::template load<float>(rows[r] + at + 4));
        OCTET_EACH (v, kVectors) {
          const int64_t offset = v * int64_t{kBytes<V>};
          sums[r][v] += (O::to_float(totals[r][v]) - corrected(total, offset)) *
                        (scale * O::template load<F>(lines + offset));
        }
      }
    };
    if (!zeros) return add([](F total, int64_t) OCTET_INLINE_LAMBDA { return total; });
    add([zeros](F total, int64_t offset)
            OCTET_INLINE_LAMBDA { return total * O::template load<F>(zeros + offset); });
  }

  static OCTET_INLINE void load_sums(const float* from, int64_t columns, F* sums) {
    OCTET_EACH (v, kVectors) {
      const int64_t first = v * int64_t{V::kLanes};
      sums[v] =
          first < columns ? O::template load_up_to<F>(from + first, 4 * (columns - first)) : F{};
    }
  }
  static OCTET_INLINE void store_sums(const F* sums, int64_t columns, float* to) {
    OCTET_EACH (v, kVectors) {
      const int64_t first = v * int64_t{V::kLanes};
      if (first < columns) O::store_up_to(to + first, sums[v], 4 * (columns - first));
    }
  }
};

/// Many rows against one tile's columns, whose codes have been taken apart.
template <typename V, BlockDot kDot>
struct UnpackedColumns {
  /// Without a dot product, a tile needs registers for its products too. Arm has none to spare
  /// for the inputs of more rows, nor operands in memory for their float sums.
  static constexpr int kRows = kMultipliesByLane<V> ? 2 : V::kDepth == 4 ? V::kTileRows : 4;
  using Tile = BlockTile<V, kDot, kRows, V::kTileVectors>;

  /// A block has a line of scales, its operands, and a line of zero points.
  static OCTET_INLINE int64_t block_bytes(const BlockPanels& m) {
    return (m.block / Tile::kDepth + 2) * Tile::kPitch;
  }

  template <int kRun, bool kOneRun>
  static void multiply(const BlockProduct<uint8_t>& job, int64_t column, const uint8_t* unpacked) {
    const int64_t length = job.weights.block;
    const int64_t blocks = job.weights.blocks;
    const int64_t step = block_bytes(job.weights);
    const int64_t row_step = kRoundedHeaderBytes + length * 4 / Tile::kDepth;
    const bool centered = job.weights.coding == Coding::Centered;
    const int64_t columns = job.extent.columns - column;
    for (int64_t first = 0; first < job.extent.rows; first += kRows) {
      const uint8_t* rows[kRows];
      typename V::F sums[kRows][V::kTileVectors];
      OCTET_EACH (r, kRows) {
        const int64_t row = Ops<V>::min(first + r, job.extent.rows - 1);
        rows[r] = job.in.data + row * job.in.stride;
        Tile::load_sums(job.start.data + row * job.start.stride + column, columns, sums[r]);
      }
      for (int64_t block = 0; block < blocks; ++block) {
        const uint8_t* lines = unpacked + block * step;
        Tile::template add_block<0, kRun, kOneRun>(lines,
                                                   centered ? nullptr : lines + step - Tile::kPitch,
                                                   length, rows, block * row_step, sums);
      }
      OCTET_EACH (r, kRows) {
        if (first + r < job.extent.rows)
          Tile::store_sums(sums[r], columns, job.out.data + (first + r) * job.out.stride + column);
      }
    }
  }
};

template <typename V, int kBits>
struct CodedBlocks {
  using O = Ops<V>;
  using I = typename V::I;
  using F = typename V::F;
  static constexpr bool kHasPairs = requires { V::pair_sums(I{}, I{}); };
  static constexpr BlockDot kDot = kFlipsInputs<V> && kBits == 8 ? BlockDot::Flipped
                                   : V::kDepth == 4              ? BlockDot::Bytes
                                   : kHasPairs && kBits <= 4     ? BlockDot::Pairs
                                                                 : BlockDot::Words;
  static constexpr int kVectors = kPanelColumns / V::kLanes;
  using Panel = BlockTile<V, kDot, 1, kVectors>;
  using Unpacked = UnpackedColumns<V, kDot>;
  static constexpr int kDepth = Panel::kDepth;
  static constexpr int kFields = Panel::fields(kBits);

  /// The place along the depth of each element in a rounded unit.
  struct Order {
    uint8_t places[kBlockUnit] = {};
    constexpr Order() {
      for (int i = 0; i < kBlockUnit; ++i) {
        const int step = i / kDepth;
        places[i] =
            static_cast<uint8_t>((step / kFields * kDepth + i % kDepth) * kFields + step % kFields);
      }
    }
  };
  static constexpr Order kOrder{};

  static OCTET_INLINE void store_unit(const I* levels, uint8_t* out) {
    if constexpr (kDepth == 4) {
      const auto level = [&](int v) OCTET_INLINE_LAMBDA { return levels[O::min(v, kVectors - 1)]; };
      const auto bytes =
          Rounder<V>({128})(V::narrow(level(0), level(1)), V::narrow(level(2), level(3))) ^ 128;
      const auto ordered = V::shuffle_128(V::gather_packed(bytes), V::repeat_128(kOrder.places));
      __builtin_memcpy(out, &ordered, kBlockUnit);
    } else {
      OCTET_EACH (i, kBlockUnit) {
        const int place = kOrder.places[i];
        O::store(out + int64_t{2} * i,
                 static_cast<int16_t>(levels[place / V::kLanes][place % V::kLanes]));
      }
    }
  }

  template <typename Merge>
  static OCTET_INLINE int32_t fold_lanes(I lanes, const Merge& merge) {
    typedef int32_t Quad __attribute__((vector_size(16)));
    Quad quads[V::kLanes / 4];
    __builtin_memcpy(quads, &lanes, sizeof lanes);
    OCTET_EACH (i, V::kLanes / 4 - 1) quads[0] = merge(quads[0], quads[i + 1]);
    const Quad four = quads[0];
    const Quad two = merge(four, Quad{four[2], four[3], four[0], four[1]});
    return merge(two, Quad{two[1], two[0], two[3], two[2]})[0];
  }

  /// `load(k)` gives the bits of a vector of floats. The header's sum is multiplied by
  /// `zero_point`.
  template <typename Load>
  static OCTET_INLINE void round_block(const Load& load, int64_t length, float zero_point,
                                       uint8_t* out) {
    // Compared as integers, infinity and NaN are the largest.
    I peaks{};
    for (int64_t k = 0; k < length; k += V::kLanes) peaks = O::max(peaks, load(k) & INT32_MAX);
    const int32_t bits = fold_lanes(peaks, [](auto a, auto b) { return O::max(a, b); });
    const auto peak = O::template load<float>(&bits);
    const bool finite = bits < 0x7f800000;
    if (__builtin_expect(!finite || peak < 1e-35F, 0)) {
      __builtin_memset(out, 0, kRoundedHeaderBytes + length * 4 / kDepth);
      if (!finite) O::store(out, __builtin_nanf(""));
      return;
    }
    const F factor = O::splat(127 / peak);
    I totals{};
    for (int64_t k = 0; k < length; k += kBlockUnit) {
      I levels[kVectors];
      OCTET_EACH (v, kVectors) {
        levels[v] = V::round((F)load(k + v * int64_t{V::kLanes}) * factor);
        totals += levels[v];
      }
      store_unit(levels, out + kRoundedHeaderBytes + k * (4 / kDepth));
    }
    const int32_t total = fold_lanes(totals, [](auto a, auto b) { return a + b; });
    O::store(out, peak / 127);
    O::store(out + 4, static_cast<float>(total) * zero_point);
  }

  static void round_row(const BlockPanels& m, const float* in, uint8_t* out) {
    const float zero_point = m.coding == Coding::Centered ? 1 << (kBits - 1) : 1;
    const int64_t depth = m.depth;
    const int64_t length = m.block;
    for (int64_t first = 0; first < depth; first += length) {
      const auto whole = [&](int64_t k)
                             OCTET_INLINE_LAMBDA { return O::template load<I>(in + first + k); };
      const auto padded = [&](int64_t k) OCTET_INLINE_LAMBDA {
        const int64_t left = depth - first - k;
        return left > 0 ? O::template load_up_to<I>(in + first + k, 4 * left) : I{};
      };
      if (first + length > depth) {
        round_block(padded, length, zero_point, out);
      } else if (length == 32) {
        round_block(whole, 32, zero_point, out);  // The usual length, unrolled.
      } else {
        round_block(whole, length, zero_point, out);
      }
      out += kRoundedHeaderBytes + length * 4 / kDepth;
    }
  }

  static OCTET_INLINE F zero_points(const BlockPanels& m, const uint8_t* columns, int64_t block) {
    const int64_t bit = block * kBits;
    const I words = O::template load<I>(columns + m.blocks * m.block_bytes + bit / 32 * kLineBytes);
    return O::to_float(words >> static_cast<int>(bit % 32) & ((1 << kBits) - 1));
  }

  template <int kLocality>
  static OCTET_INLINE void fetch(const uint8_t* line, int64_t ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(line) + ahead), 0,
                       kLocality);
  }

  /// Memory is fastest when several long streams are read at once. Half or twice the distance
  /// changes little.
  static constexpr int64_t kStreams = 4;
  static constexpr int64_t kFetchDistance = 2048;

  /// One row against a panel of each stream: those at `column`, and every `apart` columns on.
  template <int kRun, bool kOneRun>
  static void multiply_row(const BlockProduct<uint8_t>& job, int64_t row, int64_t column,
                           int64_t apart) {
    const BlockPanels m = job.weights;
    const uint8_t* const in = job.in.data + row * job.in.stride;
    const int64_t block_bytes = kOneRun ? (1 + kRun * kBits / 32) * kLineBytes : m.block_bytes;
    const uint8_t* panels[kStreams];
    F sums[kStreams][1][kVectors];
    int64_t streams = 0;
    for (int64_t first = column; first < job.extent.columns; first += apart, ++streams) {
      panels[streams] = m.data + first / kPanelColumns * m.panel_bytes;
      Panel::load_sums(job.start.data + row * job.start.stride + first, job.extent.columns - first,
                       sums[streams][0]);
    }
    for (int64_t block = 0; block < m.blocks; ++block) {
      _Pragma("GCC unroll 1") for (int64_t s = 0; s < streams; ++s) {
        const uint8_t* lines = panels[s] + block * block_bytes;
        for (int64_t i = 0; i < block_bytes; i += kLineBytes) fetch<3>(lines + i, kFetchDistance);
        F zeros[kVectors];
        const bool centered = m.coding == Coding::Centered;
        if (!centered) {
          OCTET_EACH (v, kVectors)
            zeros[v] = zero_points(m, panels[s] + v * int64_t{kBytes<V>}, block);
        }
        Panel::template add_block<kBits, kRun, kOneRun>(
            lines, centered ? nullptr : reinterpret_cast<const uint8_t*>(zeros), m.block, &in,
            block * (kRoundedHeaderBytes + m.block * 4 / kDepth), sums[s]);
      }
    }
    for (int64_t s = 0, first = column; s < streams; ++s, first += apart) {
      Panel::store_sums(sums[s][0], job.extent.columns - first,
                        job.out.data + row * job.out.stride + first);
    }
  }

  /// Takes apart the codes of a tile's columns, and fetches those of the next strip.
  static void unpack(const BlockPanels m, int64_t column, uint8_t* out) {
    constexpr int64_t kPitch = Unpacked::Tile::kPitch;
    for (int64_t v = 0; v < V::kTileVectors; ++v, column += V::kLanes) {
      const uint8_t* columns =
          m.data + column / kPanelColumns * m.panel_bytes + column % kPanelColumns * 4;
      uint8_t* to = out + v * kBytes<V>;
      for (int64_t block = 0; block < m.blocks; ++block, to += kPitch) {
        const uint8_t* lines = columns + block * m.block_bytes;
        fetch<2>(lines, kStripPanels * m.panel_bytes);
        O::store(to, O::template load<I>(lines));
        to += kPitch;
        for (int64_t i = kLineBytes; i < m.block_bytes; i += kLineBytes, to += kFields * kPitch) {
          fetch<2>(lines + i, kStripPanels * m.panel_bytes);
          OCTET_EACH (f, kFields)
            O::store(to + f * kPitch, Panel::template operand<kBits>(lines + i, f));
        }
        if (m.coding != Coding::Centered) O::store(to, zero_points(m, columns, block));
      }
    }
  }

  template <int kRun, bool kOneRun>
  static void multiply_in_runs(const BlockProduct<uint8_t>& job, uint8_t* scratch) {
    // Fewer rows than this do not repay taking the codes apart beforehand.
    constexpr int64_t kLeastTiledRows = 4;
    if (job.extent.rows < kLeastTiledRows) {
      const int64_t apart =
          ((job.extent.columns - 1) / (kStreams * kPanelColumns) + 1) * kPanelColumns;
      for (int64_t column = 0; column < apart; column += kPanelColumns) {
        for (int64_t row = 0; row < job.extent.rows; ++row)
          multiply_row<kRun, kOneRun>(job, row, column, apart);
      }
      return;
    }
    for (int64_t column = 0; column < job.extent.columns; column += V::kTileVectors * V::kLanes) {
      unpack(job.weights, column, scratch);
      Unpacked::template multiply<kRun, kOneRun>(job, column, scratch);
    }
  }

  static void multiply(const BlockProduct<uint8_t>& job, void* scratch) {
    auto* bytes = static_cast<uint8_t*>(scratch);
    if constexpr (kDot != BlockDot::Words) {
      if (job.weights.block == 32) return multiply_in_runs<32, true>(job, bytes);
    }
    if constexpr (kDot == BlockDot::Pairs) {
      if (job.weights.block % 32 == 0) return multiply_in_runs<32, false>(job, bytes);
    }
    multiply_in_runs<kBlockUnit, false>(job, bytes);
  }
};

template <typename V>
void round_block_row(const BlockPanels& m, const float* in, uint8_t* out) {
  (m.bits == 4   ? CodedBlocks<V, 4>::round_row
   : m.bits == 8 ? CodedBlocks<V, 8>::round_row
                 : CodedBlocks<V, 2>::round_row)(m, in, out);
}

template <typename V>
void multiply_blocks(const BlockProduct<uint8_t>& job, void* scratch) {
  (job.weights.bits == 4   ? CodedBlocks<V, 4>::multiply
   : job.weights.bits == 8 ? CodedBlocks<V, 8>::multiply
                           : CodedBlocks<V, 2>::multiply)(job, scratch);
}

template <typename V>
constexpr IntegerBlockKernels kBlockKernels = {round_block_row<V>, multiply_blocks<V>};

}  // namespace octet::int8
