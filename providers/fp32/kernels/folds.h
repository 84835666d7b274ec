#pragma once

// Routines that sum or compare many elements: pools, reductions, softmax and normalization.

#include "providers/fp32/kernels/elementwise.h"
#include "providers/fp32/kernels/movement.h"

namespace octet::fp32 {
namespace {

/// A fold's start, its way to take in an element, and its way to join two partial results.
template <Fold kFold>
struct Folder {
  static constexpr float kStart = kFold == Fold::Max   ? -kInfinity
                                  : kFold == Fold::Min ? kInfinity
                                                       : 0.f;
  OCTET_INLINE static Vector merge(Vector a, Vector b) {
    if constexpr (kFold == Fold::Max) return maximum(a, b);
    if constexpr (kFold == Fold::Min) return minimum(a, b);
    return a + b;
  }
  OCTET_INLINE static Vector take(Vector total, Vector x) {
    if constexpr (kFold == Fold::SumOfSquares) return fma(x, x, total);
    if constexpr (kFold == Fold::SumOfMagnitudes) return total + xsimd::abs(x);
    return merge(total, x);
  }
};

/// A maximum that may lose a NaN, for uses where the NaN spreads anyway.
struct PeakFolder {
  static constexpr float kStart = -kInfinity;
  OCTET_INLINE static Vector merge(Vector a, Vector b) { return at_least(a, b); }
  OCTET_INLINE static Vector take(Vector total, Vector x) { return at_least(total, x); }
};

template <typename Body>
OCTET_INLINE void with_folder(Fold fold, const Body& body) {
  switch (fold) {
    case Fold::Sum: return body(Folder<Fold::Sum>{});
    case Fold::SumOfSquares: return body(Folder<Fold::SumOfSquares>{});
    case Fold::SumOfMagnitudes: return body(Folder<Fold::SumOfMagnitudes>{});
    case Fold::Max: return body(Folder<Fold::Max>{});
    case Fold::Min: return body(Folder<Fold::Min>{});
  }
}

inline constexpr int kFoldVectors = 4;

template <typename F, int kVectors, typename SomeLanes>
OCTET_INLINE void fold_window(const WindowFold& job, const float* in, SomeLanes lanes, float* out) {
  Vector totals[kVectors];
  OCTET_UNROLL
  for (Vector& total : totals) total = Vector(F::kStart);
  for (int64_t row = 0; row < job.window.rows; ++row) {
    for (int64_t column = 0; column < job.window.columns; ++column) {
      const float* from = in + row * job.window_row_step + column * job.window_column_step;
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v)
        totals[v] = F::take(totals[v], lanes.load(from + v * kLanes));
    }
  }
  OCTET_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    lanes.store(out + v * kLanes,
                job.divisor == 1 ? totals[v] : divide(totals[v], Vector(job.divisor)));
  }
}

inline void fold_windows(const WindowFold& shared) {
  with_folder(shared.fold, [&]<typename F>(F /*folder*/) {
    const WindowFold job = shared;  // Stores cannot alias a local copy.
    const int64_t channels = job.extent.columns;
    for (int64_t pixel = 0; pixel < job.extent.rows; ++pixel) {
      const float* in = job.in.data + pixel * job.in.stride;
      float* out = job.out.data + pixel * job.out.stride;
      int64_t c = 0;
      for (; c + kFoldVectors * kLanes <= channels; c += kFoldVectors * kLanes) {
        fold_window<F, kFoldVectors>(job, in + c, AllLanes{}, out + c);
      }
      for (; c < channels; c += kLanes)
        fold_window<F, 1>(job, in + c, lanes_at(c, channels), out + c);
    }
  });
}

/// Folds `element(i, lanes)` over a row, and leaves the result in every lane. The order is the same
/// whatever the length of a vector: element i joins part i % 32, and the parts are merged by
/// halves. Summing in blocks keeps the rounding error of a long row small.
template <typename F, typename Element>
OCTET_INLINE Vector fold_row(int64_t count, const Element& element) {
  constexpr int64_t kParts = 32;
  constexpr int kVectors = kParts / kLanes;
  constexpr int64_t kBlock = 32 * kParts;
  const Vector start(F::kStart);
  Vector total = start;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t end = lesser(first + kBlock, count);
    Vector parts[kVectors];
    for (Vector& part : parts) part = start;
    int64_t i = first;
    for (; i + kParts <= end; i += kParts) {
      for (int v = 0; v < kVectors; ++v) {
        parts[v] = F::take(parts[v], element(i + v * kLanes, AllLanes{}));
      }
    }
    for (int v = 0; v < kVectors && i < end; ++v, i += kLanes) {
      const Lanes lanes = lanes_at(i, end);
      parts[v] = F::take(parts[v], lanes.keep(element(i, lanes), start));
    }
    for (int half = kVectors / 2; half > 0; half /= 2) {
      for (int v = 0; v < half; ++v) parts[v] = F::merge(parts[v], parts[v + half]);
    }
    const Vector block = fold_lanes(parts[0], [](Vector a, Vector b) { return F::merge(a, b); });
    total = first == 0 ? block : F::merge(total, block);
  }
  return total;
}

template <typename F>
OCTET_INLINE Vector fold_row(const float* row, int64_t count) {
  return fold_row<F>(count, [&](int64_t i, auto lanes) { return lanes.load(row + i); });
}

inline void fold_rows(Fold fold, Rows<const float> in, Extent extent, float divisor,
                      Rows<float> out) {
  with_folder(fold, [&]<typename F>(F /*folder*/) {
    for (int64_t row = 0; row < extent.rows; ++row) {
      const Vector total = fold_row<F>(in.data + row * in.stride, extent.columns);
      out.data[row * out.stride] = total.data[0] / divisor;
    }
  });
}

inline void dot_rows(Rows<const float> in, const float* vector, Extent extent, float* out) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* from = in.data + row * in.stride;
    const auto term = [&](int64_t i, auto lanes) {
      return lanes.load(from + i) * lanes.load(vector + i);
    };
    out[row] = fold_row<Folder<Fold::Sum>>(extent.columns, term).data[0];
  }
}

inline void softmax_columns(Rows<const float> in, Extent extent, bool take_logarithm,
                            Rows<float> out) {
  for (int64_t c = 0; c < extent.columns; c += kLanes) {
    const Lanes lanes = lanes_at(c, extent.columns);
    const auto element = [&](int64_t row) { return lanes.load(in.data + row * in.stride + c); };
    Vector peak(-kInfinity), sum(0.f);
    for (int64_t row = 0; row < extent.rows; ++row) peak = at_least(peak, element(row));
    for (int64_t row = 0; row < extent.rows; ++row) {
      const Vector e = exponential_of_negative(element(row) - peak);
      lanes.store(out.data + row * out.stride + c, e);
      sum += e;
    }
    const Vector term = take_logarithm ? logarithm(sum) : divide(Vector(1.f), sum);
    for (int64_t row = 0; row < extent.rows; ++row) {
      float* to = out.data + row * out.stride + c;
      lanes.store(to, take_logarithm ? element(row) - peak - term : lanes.load(to) * term);
    }
  }
}

inline constexpr int64_t kShortRow = 8;

/// Rows of up to `kShortRow` are turned into columns, a few at a time.
inline void softmax_short_rows(Rows<const float> in, Extent extent, bool take_logarithm,
                               Rows<float> out) {
  constexpr int64_t kRows = 64;
  float columns[kRows * kShortRow];
  float results[kRows * kShortRow];
  for (int64_t row = 0; row < extent.rows; row += kRows) {
    const int64_t count = lesser(kRows, extent.rows - row);
    transpose({in.data + row * in.stride, in.stride}, {count, extent.columns}, {columns, kRows});
    softmax_columns({columns, kRows}, {extent.columns, count}, take_logarithm, {results, kRows});
    transpose({results, kRows}, {extent.columns, count}, {out.data + row * out.stride, out.stride});
  }
}

inline constexpr int64_t kBufferedRow = 128;

/// For rows of at least a vector and up to `kBufferedRow`. Their exponentials wait in a buffer of
/// whole vectors, so the output is written once, and never through a mask, which would take as long
/// as all the rest.
inline void softmax_buffered_rows(Rows<const float> in, Extent extent, Rows<float> out) {
  constexpr int64_t kRows = 8;
  const int64_t length = extent.columns;
  const int64_t last = length - kLanes;
  alignas(64) float exponentials[kRows][kBufferedRow];
  for (int64_t first = 0; first < extent.rows; first += kRows) {
    const int64_t count = lesser(kRows, extent.rows - first);
    Vector peaks[kRows], sums[kRows];
    for (int64_t row = 0; row < count; ++row) {
      const float* from = in.data + (first + row) * in.stride;
      Vector peak = at_least(Vector(-kInfinity), load(from + last));
      for (int64_t i = 0; i < last; i += kLanes) peak = at_least(peak, load(from + i));
      peaks[row] = fold_lanes(peak, [](Vector a, Vector b) { return at_least(a, b); });
    }
    for (int64_t row = 0; row < count; ++row) {
      const float* from = in.data + (first + row) * in.stride;
      const Vector peak = peaks[row];
      for_each_vector(length, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
        exponential_of_negative(lanes.load(from + i) - peak).store_aligned(exponentials[row] + i);
      });
    }
    for (int64_t row = 0; row < count; ++row) {
      sums[row] = fold_row<Folder<Fold::Sum>>(
          length, [&](int64_t i, auto /*lanes*/) { return load(exponentials[row] + i); });
    }
    for (int64_t row = 0; row < count; ++row) {
      float* to = out.data + (first + row) * out.stride;
      const Vector factor = divide(Vector(1.f), sums[row]);
      for (int64_t i = 0; i < last; i += kLanes)
        (load(exponentials[row] + i) * factor).store_unaligned(to + i);
      (load(exponentials[row] + last) * factor).store_unaligned(to + last);
    }
  }
}

inline void softmax_rows(Rows<const float> in, Extent extent, bool take_logarithm,
                         Rows<float> out) {
  const int64_t length = extent.columns;
  if (length <= kShortRow) return softmax_short_rows(in, extent, take_logarithm, out);
  if (!take_logarithm && length >= kLanes && length <= kBufferedRow)
    return softmax_buffered_rows(in, extent, out);
  // Each pass goes over several rows, which keeps one row's folds from holding up the next.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < extent.rows; first += kRows) {
    const int64_t count = lesser(kRows, extent.rows - first);
    const auto source = [&](int64_t row) { return in.data + (first + row) * in.stride; };
    const auto target = [&](int64_t row) { return out.data + (first + row) * out.stride; };
    Vector peaks[kRows], sums[kRows];
    for (int64_t row = 0; row < count; ++row)
      peaks[row] = fold_row<PeakFolder>(source(row), length);
    for (int64_t row = 0; row < count; ++row) {
      const float* from = source(row);
      float* to = target(row);
      const Vector peak = peaks[row];
      sums[row] =
          fold_row<Folder<Fold::Sum>>(length, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
            const Vector e = exponential_of_negative(lanes.load(from + i) - peak);
            lanes.store(to + i, e);
            return e;
          });
    }
    for (int64_t row = 0; row < count; ++row) {
      const float* from = source(row);
      float* to = target(row);
      const Vector peak = peaks[row];
      const Vector term = take_logarithm ? logarithm(sums[row]) : divide(Vector(1.f), sums[row]);
      for_each_vector(length, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
        lanes.store(to + i, take_logarithm ? lanes.load(from + i) - peak - term
                                           : lanes.load(to + i) * term);
      });
    }
  }
}

inline void normalize_rows(const Normalization& how, Rows<const float> in, Extent extent,
                           Rows<float> out) {
  constexpr float kOne = 1;
  constexpr float kZero = 0;
  const Broadcast gain = how.gain.data ? how.gain : Broadcast{&kOne, 0, true};
  const Broadcast bias = how.bias.data ? how.bias : Broadcast{&kZero, 0, true};
  const int64_t length = extent.columns;
  const Vector count(static_cast<float>(length));
  // Each pass goes over several rows, which keeps one row's folds from holding up the next.
  constexpr int64_t kRows = 4;
  for (int64_t first = 0; first < extent.rows; first += kRows) {
    const int64_t rows = lesser(kRows, extent.rows - first);
    const auto source = [&](int64_t row) { return in.data + (first + row) * in.stride; };
    Vector means[kRows], factors[kRows];
    for (int64_t row = 0; row < rows; ++row) {
      means[row] = how.centered ? divide(fold_row<Folder<Fold::Sum>>(source(row), length), count)
                                : Vector(0.f);
    }
    const auto centered = [&](int64_t row) {
      return [from = source(row), mean = means[row]](int64_t i, auto lanes)
                 OCTET_INLINE_LAMBDA { return lanes.load(from + i) - mean; };
    };
    for (int64_t row = 0; row < rows; ++row) {
      const Vector squares = fold_row<Folder<Fold::SumOfSquares>>(length, centered(row));
      factors[row] = divide(Vector(1.f), square_root(divide(squares, count) + Vector(how.epsilon)));
    }
    for (int64_t row = 0; row < rows; ++row) {
      const auto deviation = centered(row);
      const Vector factor = factors[row];
      float* to = out.data + (first + row) * out.stride;
      for_each_vector(length, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
        lanes.store(to + i, fma(deviation(i, lanes) * factor, read(gain, first + row, i, lanes),
                                read(bias, first + row, i, lanes)));
      });
    }
  }
}

inline void local_response(const LocalResponse& how, Rows<const float> in, Extent extent,
                           float* squares, Rows<float> out) {
  const int64_t before = (how.size - 1) / 2;
  __builtin_memset(squares, 0, (extent.columns + how.size) * sizeof(float));
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* from = in.data + row * in.stride;
    for_each_vector(extent.columns, [&](int64_t i, auto lanes) {
      lanes.store(squares + before + i, lanes.load(from + i) * lanes.load(from + i));
    });
    for (int64_t i = 0; i < extent.columns; i += kLanes) {
      const Lanes lanes = lanes_at(i, extent.columns);
      Vector sum(0.f);
      for (int64_t t = 0; t < how.size; ++t) sum += lanes.load(squares + i + t);
      const Vector base = fma(sum, Vector(how.scale), Vector(how.bias));
      lanes.store(out.data + row * out.stride + i,
                  lanes.load(from + i) * exponential(logarithm(base) * Vector(-how.power)));
    }
  }
}

}  // namespace
}  // namespace octet::fp32
