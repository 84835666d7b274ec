#pragma once

// Block-quantized weights, widened to floats in registers.

#include "providers/common/block_jobs.h"
#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

typedef int32_t Words __attribute__((vector_size(4 * kLanes)));
typedef float Floats __attribute__((vector_size(4 * kLanes)));

template <typename T>
OCTET_INLINE T load_as(const uint8_t* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

OCTET_INLINE Vector floats_at(const uint8_t* from) {
  return (Vector::register_type)load_as<Floats>(from);
}

template <int kBits>
OCTET_INLINE Vector lowest_code(Words words) {
  return (Vector::register_type) __builtin_convertvector(words & ((1 << kBits) - 1), Floats);
}

// A decoder turns the lowest code of each word into a weight, for one block of a vector of columns.

template <int kCodeBits>
struct Centered {
  static constexpr int kBits = kCodeBits;
  Vector scale, offset;

  OCTET_INLINE void start(const BlockPanels& m, const uint8_t* columns, int64_t block) {
    scale = floats_at(columns + block * m.block_bytes);
    offset = scale * Vector(-static_cast<float>(1 << (kBits - 1)));
  }
  /// The offset is exact, so this rounds once, as subtracting first would.
  OCTET_INLINE Vector operator()(Words words) const {
    return fma(lowest_code<kBits>(words), scale, offset);
  }
};

template <int kCodeBits>
struct Shifted {
  static constexpr int kBits = kCodeBits;
  Vector scale, zero_point;

  OCTET_INLINE void start(const BlockPanels& m, const uint8_t* columns, int64_t block) {
    scale = floats_at(columns + block * m.block_bytes);
    const uint8_t* zeros = columns + m.blocks * m.block_bytes;
    const int64_t bit = block * kBits;
    zero_point = m.coding == Coding::FloatZeros
                     ? floats_at(zeros + block * kLineBytes)
                     : lowest_code<kBits>(load_as<Words>(zeros + bit / 32 * kLineBytes) >>
                                          static_cast<int>(bit % 32));
  }
  OCTET_INLINE Vector operator()(Words words) const {
    return (lowest_code<kBits>(words) - zero_point) * scale;
  }
};

struct Tabled {
  static constexpr int kBits = 4;
  Vector scale;
  const float* levels;

  OCTET_INLINE void start(const BlockPanels& m, const uint8_t* columns, int64_t block) {
    scale = floats_at(columns + block * m.block_bytes);
    levels = m.levels;
  }
  OCTET_INLINE Vector operator()(Words words) const {
#if defined(__AVX512F__)
    const Vector level = _mm512_permutexvar_ps((__m512i)words, load(levels));
#elif defined(OCTET_SIMD_AVX2)
    const auto codes = (__m256i)words;
    const Vector level = _mm256_blendv_ps(_mm256_permutevar8x32_ps(load(levels), codes),
                                          _mm256_permutevar8x32_ps(load(levels + 8), codes),
                                          _mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
#else
    const Words codes = words & 15;
    const Vector level{levels[codes[0]], levels[codes[1]], levels[codes[2]], levels[codes[3]]};
#endif
    return level * scale;
  }
};

/// Calls `body` with a decoder of the matrix's kind.
template <typename Body>
OCTET_INLINE void with_decoder(const BlockPanels& m, const Body& body) {
  if (m.levels) return body(Tabled{});
  if (m.coding == Coding::Centered)
    return m.bits == 4   ? body(Centered<4>{})
           : m.bits == 8 ? body(Centered<8>{})
                         : body(Centered<2>{});
  m.bits == 4 ? body(Shifted<4>{}) : m.bits == 8 ? body(Shifted<8>{}) : body(Shifted<2>{});
}

/// Calls `use(k, v, weights)` for `kVectors` vectors of columns, in the order of the depth.
/// Meanwhile it fetches the same part of the next strip.
template <typename Decoder, int kVectors, typename Use>
OCTET_INLINE void for_each_weight(const BlockPanels& m, int64_t first, int64_t end, int64_t column,
                                  const Use& use) {
  constexpr int kPerWord = 32 / Decoder::kBits;
  const uint8_t* columns[kVectors];
  OCTET_EACH (v, kVectors) {
    const int64_t own = column % kPanelColumns + v * kLanes;
    columns[v] = m.data + (column / kPanelColumns + own / kPanelColumns) * m.panel_bytes +
                 own % kPanelColumns * 4;
  }
  const auto fetch = [ahead = kStripPanels * m.panel_bytes](const uint8_t* line) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(line) + ahead), 0,
                       2);
  };
  for (int64_t k = first, block = first / m.block; k < end; ++block) {
    Decoder decoders[kVectors];
    OCTET_EACH (v, kVectors) {
      decoders[v].start(m, columns[v], block);
      if (v * kLanes % kPanelColumns == 0) fetch(columns[v] + block * m.block_bytes);
    }
    const int64_t stop = lesser(end, (block + 1) * m.block);
    int64_t line = block * m.block_bytes + (1 + (k - block * m.block) / kPerWord) * kLineBytes;
    for (; k < stop; k += kPerWord, line += kLineBytes) {
      Words words[kVectors];
      OCTET_EACH (v, kVectors) {
        words[v] = load_as<Words>(columns[v] + line);
        if (v * kLanes % kPanelColumns == 0) fetch(columns[v] + line);
      }
      const auto step = [&](int64_t i) OCTET_INLINE_LAMBDA {
        OCTET_EACH (v, kVectors) {
          use(k + i, v, decoders[v](words[v]));
          words[v] >>= Decoder::kBits;
        }
      };
      if (kLanes > 4 && k + kPerWord <= stop) {
        OCTET_EACH (i, kPerWord) step(i);
      } else {
        const int64_t count = lesser(kPerWord, stop - k);
        _Pragma("GCC unroll 1") for (int64_t i = 0; i < count; ++i) step(i);
      }
    }
  }
}

template <typename Decoder>
void multiply_row_by(const BlockProduct<float>& job) {
  // Enough sums that none waits for its previous term.
  constexpr int kVectors = 4;
  const float* in = job.in.data;
  for (int64_t column = 0; column < job.extent.columns; column += kVectors * kLanes) {
    const int64_t left = job.extent.columns - column;
    Vector sums[kVectors];
    OCTET_EACH (v, kVectors) {
      sums[v] = v * kLanes < left
                    ? lanes_at(v * kLanes, left).load(job.start.data + column + v * kLanes)
                    : Vector(0.F);
    }
    for_each_weight<Decoder, kVectors>(job.weights, 0, job.weights.depth, column,
                                       [&](int64_t k, int v, Vector weights) OCTET_INLINE_LAMBDA {
                                         sums[v] = fma(Vector(in[k]), weights, sums[v]);
                                       });
    OCTET_EACH (v, kVectors) {
      if (v * kLanes < left)
        lanes_at(v * kLanes, left).store(job.out.data + column + v * kLanes, sums[v]);
    }
  }
}

inline void multiply_row(const BlockProduct<float>& job) {
  with_decoder(job.weights, [&](auto decoder) { multiply_row_by<decltype(decoder)>(job); });
}

inline void widen(const BlockPanels& matrix, int64_t first, int64_t end, int64_t column,
                  int64_t width, float* out) {
  const BlockPanels m = matrix;
  with_decoder(m, [&](auto decoder) {
    for (int64_t i = 0; i < width; i += kLanes) {
      float* to = out + i;
      for_each_weight<decltype(decoder), 1>(m, first, end, column + i,
                                            [&](int64_t, int, Vector weights) OCTET_INLINE_LAMBDA {
                                              weights.store_unaligned(to);
                                              to += width;
                                            });
    }
  });
}

}  // namespace
}  // namespace octet::fp32
