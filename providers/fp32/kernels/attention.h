#pragma once

// Attention with a running softmax, a chunk of keys at a time. Keys and values need no packing.
// Many queries lie across the lanes of a vector; for a few, keys and then values do. Both ways take
// each sum in the order of its terms, so a query's result has the same bits in any company.

#include "providers/fp32/kernels/attention_masks.h"
#include "providers/fp32/kernels/movement.h"
#include "providers/fp32/kernels/quads.h"

namespace octet::fp32 {
namespace {

/// Where the highest score starts. It is finite, so that -infinity less it is no NaN.
inline constexpr float kLowestPeak = -__FLT_MAX__;
/// A weight is 0 from here down.
inline constexpr float kVanishing = -88;

/// Turns each x up to 0 into e^x, as 2^n * 2^f. That takes fewer steps than `exponential`, and is
/// less exact only where the weight is too small to matter.
template <int kCount>
OCTET_INLINE void to_weights(Vector (&x)[kCount]) {
  const Vector log2_e(1.44269504f), rounder(kRounder + 127);
  Vector power[kCount], f[kCount];
  OCTET_EACH (i, kCount) {
    const Vector held = at_least(x[i], Vector(kVanishing));
    const Vector shifted = fma(held, log2_e, rounder);
    f[i] = fma(held, log2_e, rounder - shifted);
    power[i] = reinterpret<Vector>(reinterpret<Integers>(shifted) << kMantissaBits);
    x[i] = Vector(0.0013264742f);
  }
  // A minimax fit of 2^f from -1/2 to 1/2, good to one part in ten million.
  constexpr float kTerms[] = {0.009671518f, 0.055507336f, 0.24022242f, 0.693147f, 1.f};
  OCTET_UNROLL
  for (const float term : kTerms) {
    OCTET_EACH (i, kCount) x[i] = fma(x[i], f[i], Vector(term));
  }
  OCTET_EACH (i, kCount) x[i] *= power[i];
}

OCTET_INLINE Vector weight_of(Vector x) {
  Vector one[] = {x};
  to_weights(one);
  return one[0];
}

inline bool is_zeroed(ZeroedRows zeroed, float total) {
  return zeroed == ZeroedRows::AnyNan ? !(total > 0) : zeroed != ZeroedRows::None && total == 0;
}

inline void cap_scores(float cap, float* scores, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes)
    (hyperbolic_tangent(load(scores + i)) * Vector(cap)).store_unaligned(scores + i);
}

OCTET_INLINE KeyVectors from_key(KeyVectors vectors, int64_t key) {
  vectors.data += key * vectors.key_stride;
  return vectors;
}

inline int64_t keys_seen(const AttentionJob& job) {
  int64_t keys = 0;
  for (int64_t r = 0; r < job.count; ++r) keys = greater(keys, job.queries[r].keys);
  return keys;
}

/// A matrix whose elements are read one at a time.
struct Scalars {
  const float* data;
  int64_t rows, row_stride;
  int64_t depth, depth_stride;
};

/// c = a b, plus c times `factors` if `kAdds`. Rows of b and c are `kVectors` vectors, and c has
/// room for a multiple of 8 of them.
template <int kVectors, bool kAdds>
void multiply_strip(const Scalars a, const float* b, const float* factors, float* c) {
  constexpr int kRows = kVectors == 1 || kRegisters == 32 ? 8 : 4;
  constexpr int64_t kWidth = kVectors * kLanes;
  for (int64_t first = 0; first < a.rows; first += kRows, c += kRows * kWidth) {
    const float* rows[kRows];
    Vector sums[kRows][kVectors];
    OCTET_EACH (r, kRows) {
      rows[r] = a.data + lesser(first + r, a.rows - 1) * a.row_stride;
      OCTET_EACH (v, kVectors) {
        sums[r][v] =
            kAdds ? load(c + r * kWidth + v * kLanes) * load(factors + v * kLanes) : Vector(0.f);
      }
    }
    const float* term = b;
    const float* const end = b + a.depth * kWidth;
    int64_t k = 0;
    do {
      Vector others[kVectors];
      OCTET_EACH (v, kVectors) others[v] = load(term + v * kLanes);
      OCTET_EACH (r, kRows) {
        const float element = rows[r][k];
        OCTET_EACH (v, kVectors) sums[r][v] = fma(element, others[v], sums[r][v]);
      }
      k += a.depth_stride;
    } while ((term += kWidth) != end);
    OCTET_EACH (r, kRows) {
      OCTET_EACH (v, kVectors) sums[r][v].store_unaligned(c + r * kWidth + v * kLanes);
    }
  }
}

/// Up to three vectors of queries. Each array has a row of `width` floats, a lane for each query,
/// and the last query stands in for missing ones.
class Strip {
 public:
  Strip() = default;
  Strip(const AttentionJob& job, int64_t first, int64_t width, float*& scratch)
      : queries_(job.queries + first),
        count_(lesser(width, job.count - first)),
        width_(width),
        peaks_(scratch),
        totals_(peaks_ + width),
        sums_(totals_ + width),
        scaled_(sums_ + (job.values.size + 7) / 8 * 8 * width) {
    scratch = scaled_ + job.keys.size * width;
    for (int64_t i = 0; i < width; i += kLanes) Vector(kLowestPeak).store_unaligned(peaks_ + i);
    __builtin_memset(totals_, 0, (scaled_ - totals_) * sizeof(float));
    const Vector scale(job.scale);
    const int64_t size = job.keys.size;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const float* rows[kLanes];
      for (int i = 0; i < kLanes; ++i) rows[i] = queries_[query_of(lane + i)].in;
      float* to = scaled_ + lane;
      int64_t d = 0;
      for (; d + 4 <= size; d += 4) {
        Vector x[4];
        load_columns([&](int i) OCTET_INLINE_LAMBDA { return rows[i] + d; }, x);
        OCTET_EACH (c, 4) (x[c] * scale).store_unaligned(to + (d + c) * width);
      }
      for (; d < size; ++d) {
        for (int i = 0; i < kLanes; ++i) to[d * width + i] = rows[i][d] * job.scale;
      }
    }
  }

  /// Takes in the chunk that starts at key `first`, where `keys` and `values` point.
  void add_chunk(const AttentionJob& job, int64_t first, const KeyVectors& keys,
                 const KeyVectors& values, float* scores) const {
    Cover cover;
    find_cover(job, queries_, count_, first, peaks_, scores + kKeyChunk * kWidestStrip, cover);
    if (cover.keys == 0) return;
    const int64_t vectors = width_ / kLanes;
    const auto score = vectors == 1   ? multiply_strip<1, false>
                       : vectors == 2 ? multiply_strip<2, false>
                                      : multiply_strip<3, false>;
    const auto mix = vectors == 1   ? multiply_strip<1, true>
                     : vectors == 2 ? multiply_strip<2, true>
                                    : multiply_strip<3, true>;
    score({keys.data, cover.keys, keys.key_stride, keys.size, keys.element_stride}, scaled_,
          nullptr, scores);
    if (job.cap != 0) cap_scores(job.cap, scores, cover.keys * width_);
    if (!cover.clear && cover.replaces) apply<kept>(cover, kKeyChunk, scores);
    if (!cover.clear) apply<biased>(cover, 0, scores);
    if (cover.faint && all_vanish(scores, cover.keys)) return;
    float factors[kWidestStrip];
    exponentiate(scores, cover.keys, factors);
    mix({values.data, values.size, values.element_stride, cover.keys, values.key_stride}, scores,
        factors, sums_);
  }

  void finish(const AttentionJob& job) const {
    const int64_t size = job.values.size, width = width_;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      float* rows[kLanes];
      for (int i = 0; i < kLanes; ++i) rows[i] = queries_[query_of(lane + i)].out;
      const Vector inverse = divide(Vector(1.f), load(totals_ + lane));
      const float* from = sums_ + lane;
      int64_t d = 0;
      for (; d + 4 <= size; d += 4) {
        Vector x[4];
        OCTET_EACH (c, 4) x[c] = load(from + (d + c) * width) * inverse;
        store_columns([&](int i) OCTET_INLINE_LAMBDA { return rows[i] + d; }, x);
      }
      for (; d < size; ++d) {
        for (int i = 0; i < kLanes; ++i) rows[i][d] = from[d * width + i] * inverse.data[i];
      }
    }
    for (int64_t r = 0; r < count_; ++r) {
      if (is_zeroed(job.zeroed, totals_[r]))
        __builtin_memset(queries_[r].out, 0, size * sizeof(float));
    }
  }

 private:
  int64_t query_of(int64_t lane) const { return lesser(lane, count_ - 1); }

  template <auto kCombine>
  void apply(const Cover& cover, int64_t plane, float* scores) const {
    const int64_t width = width_, keys = cover.keys;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const float* rows[kLanes];
      for (int i = 0; i < kLanes; ++i) rows[i] = cover.rows[query_of(lane + i)] + plane;
      for (int64_t key = 0; key < keys; key += 4) {
        Vector x[4];
        if (cover.uniform) {
          OCTET_EACH (c, 4) x[c] = Vector(rows[0][key + c]);
        } else {
          load_columns([&](int i) OCTET_INLINE_LAMBDA { return rows[i] + key; }, x);
        }
        OCTET_EACH (c, 4) {
          float* at = scores + (key + c) * width + lane;
          kCombine(load(at), x[c]).store_unaligned(at);
        }
      }
    }
  }

  bool all_vanish(const float* scores, int64_t keys) const {
    for (int64_t lane = 0; lane < width_; lane += kLanes) {
      const Vector peak = load(peaks_ + lane);
      for (int64_t key = 0; key < keys; ++key) {
        if (!xsimd::all(load(scores + key * width_ + lane) - peak <= Vector(kVanishing)))
          return false;
      }
    }
    return true;
  }

  /// Turns scores into weights, and gives the factors that bring earlier sums to the new peaks.
  void exponentiate(float* scores, int64_t keys, float* factors) const {
    const int64_t width = width_;
    float* const end = scores + (keys + 3) / 4 * 4 * width;
    for (float* at = scores + keys * width; at < end; at += kLanes)
      Vector(-kInfinity).store_unaligned(at);
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const Vector before = load(peaks_ + lane);
      Vector x[] = {before, before, before, before};
      for (const float* at = scores + lane; at < end; at += 4 * width) {
        OCTET_EACH (i, 4) x[i] = at_least(x[i], load(at + i * width));
      }
      const Vector peak = at_least(at_least(x[0], x[1]), at_least(x[2], x[3]));
      Vector total(0.f);
      for (float* at = scores + lane; at < end; at += 4 * width) {
        OCTET_EACH (i, 4) x[i] = load(at + i * width) - peak;
        to_weights(x);
        OCTET_EACH (i, 4) {
          x[i].store_unaligned(at + i * width);
          total += x[i];
        }
      }
      const Vector factor = weight_of(before - peak);
      factor.store_unaligned(factors + lane);
      peak.store_unaligned(peaks_ + lane);
      (load(totals_ + lane) * factor + total).store_unaligned(totals_ + lane);
    }
  }

  const Query* queries_;
  int64_t count_;
  int64_t width_;
  float* peaks_;
  float* totals_;
  float* sums_;
  float* scaled_;
};

/// Brings a chunk's vectors together. Those of one head often lie so far apart that they would
/// compete for a few sets of the cache.
inline KeyVectors gathered(const KeyVectors& vectors, int64_t keys, float* to) {
  if (vectors.element_stride != 1 || vectors.key_stride == vectors.size) return vectors;
  copy({vectors.data, vectors.key_stride}, {keys, vectors.size}, {to, vectors.size});
  return {to, vectors.size, vectors.size};
}

inline void attend_in_strips(const AttentionJob& job) {
  const int64_t vectors = (job.count + kLanes - 1) / kLanes;
  const int64_t count = (vectors + 2) / 3;
  Strip strips[kMostQueries / (3 * kLanes)];
  float* scores = job.scratch;
  for (int64_t s = 0, first = 0; s < count; ++s) {
    const int64_t width = (vectors + s) / count * kLanes;
    strips[s] = Strip(job, first, width, scores);
    first += width;
  }
  float* copies = scores + 3 * kKeyChunk * kWidestStrip;
  const int64_t total = keys_seen(job);
  for (int64_t first = 0; first < total; first += kKeyChunk) {
    KeyVectors keys = from_key(job.keys, first), values = from_key(job.values, first);
    if (job.count > kWidestStrip) {
      keys = gathered(keys, lesser(kKeyChunk, total - first), copies);
      values = gathered(values, lesser(kKeyChunk, total - first), copies + kKeyChunk * keys.size);
    }
    for (int64_t s = 0; s < count; ++s) strips[s].add_chunk(job, first, keys, values, scores);
  }
  for (int64_t s = 0; s < count; ++s) strips[s].finish(job);
}

/// Scores two vectors of keys, and meanwhile fetches as many floats from each of two addresses.
template <int kRows>
void score_keys(const float* scaled, const KeyVectors keys, uintptr_t next_keys, uintptr_t values,
                float* scores) {
  Vector sums[kRows][2];
  OCTET_EACH (r, kRows) sums[r][0] = sums[r][1] = Vector(0.f);
  for (int64_t d = 0; d < keys.size; d += 4) {
    OCTET_EACH (line, kLanes / 2) {
      __builtin_prefetch(reinterpret_cast<const void*>(next_keys + (d * kLanes + 8 * line) * 8));
      __builtin_prefetch(reinterpret_cast<const void*>(values + (d * kLanes + 8 * line) * 8));
    }
    OCTET_EACH (v, 2) {
      const float* corner = keys.data + v * kLanes * keys.key_stride + d;
      Vector x[4];
      load_columns([&](int i) OCTET_INLINE_LAMBDA { return corner + i * keys.key_stride; }, x);
      OCTET_EACH (c, 4) {
        OCTET_EACH (r, kRows)
          sums[r][v] = fma(x[c], Vector(scaled[r * keys.size + d + c]), sums[r][v]);
      }
    }
  }
  OCTET_EACH (r, kRows) {
    OCTET_EACH (v, 2) sums[r][v].store_unaligned(scores + r * kKeyChunk + v * kLanes);
  }
}

/// sums = sums * factors + weights values, over `kVectors` vectors from `column` on.
template <int kRows, int kVectors, typename SomeLanes>
OCTET_INLINE void mix_values(const float* weights, int64_t keys, const KeyVectors& values,
                             int64_t column, SomeLanes lanes, const float* factors, float* out) {
  Vector sums[kRows][kVectors];
  const auto place = [&](int r, int v) { return out + r * values.size + column + v * kLanes; };
  OCTET_EACH (r, kRows) {
    OCTET_EACH (v, kVectors) sums[r][v] = lanes.load(place(r, v)) * Vector(factors[r]);
  }
  const float* from = values.data + column;
  for (int64_t key = 0; key < keys; ++key, from += values.key_stride) {
    OCTET_EACH (v, kVectors) {
      const Vector x = lanes.load(from + v * kLanes);
      OCTET_EACH (r, kRows) sums[r][v] = fma(x, Vector(weights[r * kKeyChunk + key]), sums[r][v]);
    }
  }
  OCTET_EACH (r, kRows) {
    OCTET_EACH (v, kVectors) lanes.store(place(r, v), sums[r][v]);
  }
}

/// `Strip::exponentiate` for one query's row, after the cover. Gives the factor.
inline float exponentiate_row(const Cover& cover, int row, float* scores, float& peak,
                              float& total) {
  Vector highest(peak);
  for (int64_t i = 0; i < cover.keys; i += kLanes) {
    Vector x = load(scores + i);
    if (!cover.clear && cover.replaces) x = kept(x, load(cover.rows[row] + kKeyChunk + i));
    if (!cover.clear) x = biased(x, load(cover.rows[row] + i));
    x = lanes_at(i, cover.keys).keep(x, Vector(-kInfinity));
    x.store_unaligned(scores + i);
    highest = at_least(highest, x);
  }
  highest = fold_lanes(highest, [](Vector a, Vector b) { return at_least(a, b); });
  for (int64_t i = 0; i < cover.keys; i += kLanes)
    weight_of(load(scores + i) - highest).store_unaligned(scores + i);
  float sum = 0;
  for (int64_t key = 0; key < cover.keys; ++key) sum += scores[key];
  const float factor = weight_of(Vector(peak) - highest).data[0];
  peak = highest.data[0];
  total = total * factor + sum;
  return factor;
}

template <int kRows>
void attend_few(const AttentionJob& job) {
  constexpr int64_t kKeys = 2 * kLanes;
  constexpr int kVectors = kLanes == 16 || (kRows > 1 && kRows < 4) ? 4 : kRows == 1 ? 8 : 2;
  const int64_t key_size = job.keys.size, value_size = job.values.size;
  float* const scores = job.scratch;
  float* const planes = scores + kRows * kKeyChunk;
  float* const last_keys = planes + 2 * kRows * kKeyChunk;
  float* const sums = last_keys + kKeys * key_size;
  float* const scaled = sums + kRows * value_size;
  float peaks[kRows], totals[kRows] = {};
  __builtin_memset(sums, 0, kRows * value_size * sizeof(float));
  for (int r = 0; r < kRows; ++r) {
    peaks[r] = kLowestPeak;
    for_each_vector(key_size, [&](int64_t i, auto lanes) {
      lanes.store(scaled + r * key_size + i, lanes.load(job.queries[r].in + i) * Vector(job.scale));
    });
  }
  const int64_t total = keys_seen(job);
  for (int64_t first = 0; first < total; first += kKeyChunk) {
    Cover cover;
    find_cover(job, job.queries, kRows, first, peaks, planes, cover);
    if (cover.keys == 0) continue;
    const KeyVectors values = from_key(job.values, first);
    for (int64_t key = 0; key < cover.keys; key += kKeys) {
      KeyVectors keys = from_key(job.keys, first + key);
      const uintptr_t ahead =
          reinterpret_cast<uintptr_t>(keys.data) + 2 * kKeys * keys.key_stride * sizeof(float);
      if (const int64_t left = total - first - key; left < kKeys) {
        copy({keys.data, keys.key_stride}, {left, key_size}, {last_keys, key_size});
        __builtin_memset(last_keys + left * key_size, 0, (kKeys - left) * key_size * sizeof(float));
        keys = {last_keys, key_size, key_size};
      }
      score_keys<kRows>(scaled, keys, ahead,
                        reinterpret_cast<uintptr_t>(from_key(values, key).data), scores + key);
    }
    float factors[kRows];
    for (int r = 0; r < kRows; ++r) {
      if (job.cap != 0) cap_scores(job.cap, scores + r * kKeyChunk, cover.keys);
      factors[r] = exponentiate_row(cover, r, scores + r * kKeyChunk, peaks[r], totals[r]);
    }
    int64_t c = 0;
    for (; c + kVectors * kLanes <= value_size; c += kVectors * kLanes)
      mix_values<kRows, kVectors>(scores, cover.keys, values, c, AllLanes{}, factors, sums);
    for (; c + 2 * kLanes <= value_size; c += 2 * kLanes)
      mix_values<kRows, 2>(scores, cover.keys, values, c, AllLanes{}, factors, sums);
    for (; c < value_size; c += kLanes)
      mix_values<kRows, 1>(scores, cover.keys, values, c, lanes_at(c, value_size), factors, sums);
  }
  for (int r = 0; r < kRows; ++r) {
    const bool zeroed = is_zeroed(job.zeroed, totals[r]);
    const Vector inverse(1 / totals[r]);
    for_each_vector(value_size, [&](int64_t i, auto lanes) {
      lanes.store(job.queries[r].out + i,
                  zeroed ? Vector(0.f) : lanes.load(sums + r * value_size + i) * inverse);
    });
  }
}

inline void attend(const AttentionJob& job) {
  const bool in_rows =
      job.keys.element_stride == 1 && job.values.element_stride == 1 && job.keys.size % 4 == 0;
  switch (in_rows ? job.count : 0) {
    case 1: return attend_few<1>(job);
    case 2: return attend_few<2>(job);
    case 3: return attend_few<3>(job);
    case 4: return attend_few<4>(job);
    default: return attend_in_strips(job);
  }
}

}  // namespace
}  // namespace octet::fp32
