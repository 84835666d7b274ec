#pragma once

// Kernels over rows of bytes, and the conversions to and from float.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// Rows so narrow that `kFold` share a vector. Besides saving work, it spaces out the stalls of
/// a masked load that overlaps the masked store before it.
template <typename V, int kFold, typename Compute>
OCTET_INLINE void transform_narrow_rows(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b,
                                        Rows<uint8_t> out, const Compute& compute) {
  typename V::Part parts[kFold];
  OCTET_EACH (i, kFold) parts[i] = V::part(i * kBytes<V> / kFold, extent.columns);
  for (int64_t first = 0; first < extent.rows; first += kFold) {
    int64_t rows[kFold];
    typename V::B x{}, y{};
    OCTET_EACH (i, kFold) {
      rows[i] = Ops<V>::min(first + i, extent.rows - 1);
      x = V::load_part(x, a.data + rows[i] * a.stride, parts[i]);
      y = V::load_part(y, b.data + rows[i] * b.stride, parts[i]);
    }
    x = compute(x, y);
    OCTET_EACH (i, kFold) V::store_part(out.data + rows[i] * out.stride, x, parts[i]);
  }
}

/// Stores `compute(a, b)` for each vector of two inputs.
template <typename V, typename Compute>
OCTET_INLINE void transform_rows(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b,
                                 Rows<uint8_t> out, const Compute& compute) {
  using O = Ops<V>;
  using B = typename V::B;
  if (a.stride == extent.columns && b.stride == extent.columns && out.stride == extent.columns) {
    extent = {1, extent.rows * extent.columns};
  }
  if constexpr (V::kLanes == 16) {
    if (extent.columns <= 16) return transform_narrow_rows<V, 4>(extent, a, b, out, compute);
    if (extent.columns <= 32) return transform_narrow_rows<V, 2>(extent, a, b, out, compute);
  }
  const int64_t whole = extent.columns / kBytes<V> * kBytes<V>;
  const auto tail = V::part(0, extent.columns - whole);
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t i = 0; i < whole; i += kBytes<V>) {
      O::store(out.data + i,
               compute(O::template load<B>(a.data + i), O::template load<B>(b.data + i)));
    }
    if (whole < extent.columns) {
      const B first = V::load_part(B{}, a.data + whole, tail);
      V::store_part(out.data + whole, compute(first, V::load_part(B{}, b.data + whole, tail)),
                    tail);
    }
    a.data += a.stride;
    b.data += b.stride;
    out.data += out.stride;
  }
}

template <typename V>
void map_rows(Extent extent, Rows<const uint8_t> in, Rows<uint8_t> out, const ByteTable* table) {
  using B = typename V::B;
  if (table == nullptr) {
    return transform_rows<V>(extent, in, in, out, [](B bytes, B /*same*/) { return bytes; });
  }
  const typename V::Table look_up(*table);
  transform_rows<V>(extent, in, in, out, [&](B bytes, B /*same*/) { return look_up(bytes); });
}

template <typename V>
void add_rows(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b, Rows<uint8_t> out,
              const AddParameters& shared) {
  using B = typename V::B;
  const AddParameters p = shared;
  const Rounder<V> rounder(p.rounding);
  typename V::F a_multipliers[4], b_multipliers[4];
  OCTET_EACH (v, 4) a_multipliers[v] = Ops<V>::splat(p.a_multiplier);
  OCTET_EACH (v, 4) b_multipliers[v] = Ops<V>::splat(p.b_multiplier);
  transform_rows<V>(extent, a, b, out, [&](B first, B second) OCTET_INLINE_LAMBDA {
    typename V::F x[4], y[4];
    Ops<V>::unpack_times(first, a_multipliers, 0, x);
    Ops<V>::unpack_times(second, b_multipliers, 0, y);
    OCTET_EACH (v, 4) x[v] = (x[v] + p.offset) + y[v];
    return rounder(x);
  });
}

/// Multiplies each row by the same one, as in a squeeze-and-excitation block. The columns are whole
/// vectors.
template <typename V>
void multiply_by_row(Extent extent, Rows<const uint8_t> in, float zero_point, const uint8_t* row,
                     float row_zero_point, Rows<uint8_t> out, const MultiplyParameters& p) {
  using O = Ops<V>;
  using B = typename V::B;
  constexpr int64_t kBandRows = 32;
  const float multiplier = p.multiplier;
  const Rounder<V> rounder(p.rounding);
  for (int64_t first = 0; first < extent.rows; first += kBandRows) {
    for (int64_t column = 0; column < extent.columns; column += kBytes<V>) {
      typename V::F factors[4], x[4];
      O::unpack_floats(O::template load<B>(row + column), factors);
      OCTET_EACH (v, 4) factors[v] -= row_zero_point;
      for (int64_t r = first; r < O::min(first + kBandRows, extent.rows); ++r) {
        O::unpack_times(O::template load<B>(in.data + r * in.stride + column), factors, zero_point,
                        x);
        OCTET_EACH (v, 4) x[v] *= multiplier;
        O::store(out.data + r * out.stride + column, rounder(x));
      }
    }
  }
}

template <typename V>
void multiply_rows(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b, Rows<uint8_t> out,
                   const MultiplyParameters& p) {
  using B = typename V::B;
  const auto a_zero = static_cast<float>(p.a_zero_point);
  const auto b_zero = static_cast<float>(p.b_zero_point);
  if (extent.rows > 1 && extent.columns % kBytes<V> == 0) {
    if (b.stride == 0) return multiply_by_row<V>(extent, a, a_zero, b.data, b_zero, out, p);
    if (a.stride == 0) return multiply_by_row<V>(extent, b, b_zero, a.data, a_zero, out, p);
  }
  const float multiplier = p.multiplier;
  const Rounder<V> rounder(p.rounding);
  transform_rows<V>(
      extent, a, b, out, [&](B first, B second) __attribute__((always_inline)) {
        typename V::F x[4], y[4];
        Ops<V>::unpack_floats(first, x);
        Ops<V>::unpack_floats(second, y);
        OCTET_UNROLL
        for (int v = 0; v < 4; ++v) x[v] = (x[v] - a_zero) * (y[v] - b_zero) * multiplier;
        return rounder(x);
      });
}

/// One vector's worth of columns, for every row; `kFold` rows share a vector.
template <typename V, int kFold, typename LookUp>
OCTET_INLINE void affine_columns(int64_t rows, int64_t column, int64_t count,
                                 Rows<const uint8_t> in, Rows<uint8_t> out,
                                 const AffineParameters& p, const LookUp& look_up) {
  using B = typename V::B;
  using F = typename V::F;
  constexpr int kWidth = kBytes<V> / kFold;
  const auto in_packed_order = [&](const float* values, int vector) {
    float lanes[V::kLanes];
    OCTET_UNROLL
    for (int lane = 0; lane < V::kLanes; lane += 4) {
      __builtin_memcpy(lanes + lane, values + column + packed_channel(vector, lane) % kWidth, 16);
    }
    return Ops<V>::template load<F>(lanes);
  };
  F multipliers[4], offsets[4];
  OCTET_UNROLL
  for (int v = 0; v < 4; ++v) {
    multipliers[v] = in_packed_order(p.multipliers, v);
    offsets[v] = in_packed_order(p.offsets, v);
  }
  const typename V::Part parts[2] = {V::part(0, count), V::part((kFold - 1) * kWidth, count)};
  const Rounder<V> rounder(p.rounding);
  const bool adjacent = count == kWidth && in.stride == kWidth;
  for (int64_t row = 0; row < rows; row += kFold) {
    const int64_t last = Ops<V>::min(row + kFold, rows) - 1;
    const uint8_t* from = in.data + row * in.stride + column;
    B bytes{};
    if (kFold == 2 && adjacent && last > row) {
      bytes = Ops<V>::template load<B>(from);
    } else {
      bytes = V::load_part(bytes, from, parts[0]);
      if (kFold == 2) bytes = V::load_part(bytes, in.data + last * in.stride + column, parts[1]);
    }
    F x[4];
    Ops<V>::unpack_times(look_up(bytes), multipliers, 0, x);
    OCTET_EACH (v, 4) x[v] += offsets[v];
    bytes = rounder(x);
    V::store_part(out.data + row * out.stride + column, bytes, parts[0]);
    if (kFold == 2) V::store_part(out.data + last * out.stride + column, bytes, parts[1]);
  }
}

template <typename V>
void affine_rows(Extent extent, Rows<const uint8_t> in, Rows<uint8_t> out,
                 const AffineParameters& p) {
  const auto run = [&](const auto& look_up) __attribute__((always_inline)) {
    for (int64_t column = 0; column < extent.columns; column += kBytes<V>) {
      const auto count = Ops<V>::template min<int64_t>(extent.columns - column, kBytes<V>);
      if (count <= kBytes<V> / 2) {
        affine_columns<V, 2>(extent.rows, column, count, in, out, p, look_up);
      } else {
        affine_columns<V, 1>(extent.rows, column, count, in, out, p, look_up);
      }
    }
  };
  if (p.table != nullptr) return run(typename V::Table(*p.table));
  run([](typename V::B bytes) { return bytes; });
}

/// Stores `first(a)` and `second(b)` with their bytes alternating.
template <typename V, typename First, typename Second>
OCTET_INLINE void zip_rows(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b,
                           Rows<uint8_t> out, const First& first, const Second& second) {
  using O = Ops<V>;
  using B = typename V::B;
  if (a.stride == extent.columns && b.stride == a.stride && out.stride == 2 * a.stride) {
    extent = {1, extent.rows * extent.columns};
  }
  for (int64_t row = 0; row < extent.rows; ++row) {
    for (int64_t i = 0; i < extent.columns; i += kBytes<V>) {
      const int64_t left = extent.columns - i;
      const B x = V::zip_order(first(O::template load_up_to<B>(a.data + row * a.stride + i, left)));
      const B y =
          V::zip_order(second(O::template load_up_to<B>(b.data + row * b.stride + i, left)));
      uint8_t* to = out.data + row * out.stride + 2 * i;
      O::store_up_to(to, V::template zip8<false>(x, y), 2 * left);
      O::store_up_to(to + kBytes<V>, V::template zip8<true>(x, y), 2 * left - kBytes<V>);
    }
  }
}

template <typename V>
void widen_rows(Extent extent, Rows<const uint8_t> in, Rows<int16_t> out) {
  using B = typename V::B;
  zip_rows<V>(
      extent, in, in, {reinterpret_cast<uint8_t*>(out.data), 2 * out.stride},
      [](B bytes) { return bytes; }, [](B /*same*/) { return B{}; });
}

template <typename V>
void interleave_columns(Extent extent, Rows<const uint8_t> a, Rows<const uint8_t> b,
                        Rows<uint8_t> out, const ByteTable* a_table, const ByteTable* b_table) {
  using Table = typename V::Table;
  const auto same = [](typename V::B bytes) { return bytes; };
  if (a_table && b_table) return zip_rows<V>(extent, a, b, out, Table(*a_table), Table(*b_table));
  if (a_table) return zip_rows<V>(extent, a, b, out, Table(*a_table), same);
  if (b_table) return zip_rows<V>(extent, a, b, out, same, Table(*b_table));
  zip_rows<V>(extent, a, b, out, same, same);
}

template <typename V, typename Vector, typename Lane, typename T>
void scale_values(int64_t count, const T* values, T factor, T* out) {
  for (int64_t i = 0; i < count; i += V::kLanes) {
    Ops<V>::store(out + i, Ops<V>::template load<Vector>(values + i) * static_cast<Lane>(factor));
  }
}

/// `x / scale`, clamped so that it can be rounded; NaN becomes the lowest value. It divides unless
/// told not to, because multiplying by the reciprocal moves results that lie on ties.
template <typename V, bool kByReciprocal = false>
OCTET_INLINE typename V::F in_steps(typename V::F x, const LinearParameters& p) {
  using O = Ops<V>;
  const auto low = static_cast<float>(p.rounding.low - p.rounding.zero_point);
  const auto high = static_cast<float>(p.rounding.high - p.rounding.zero_point);
  x = kByReciprocal ? x * (1 / p.scale) : x / p.scale;
  return V::min(V::max(x, O::splat(low)), O::splat(high));
}

/// Calls `body(i, size, vectors)` on the floats from each `i`; any past the end are 0.
template <typename V, typename Body>
OCTET_INLINE void for_each_four_vectors(int64_t count, const float* in, const Body& body) {
  using F = typename V::F;
  F x[4];
  int64_t i = 0;
  for (; i + kBytes<V> <= count; i += kBytes<V>) {
    OCTET_EACH (v, 4) x[v] = Ops<V>::template load<F>(in + i + v * V::kLanes);
    body(i, kBytes<V>, x);
  }
  if (i == count) return;
  OCTET_EACH (v, 4) {
    const int64_t at = i + v * V::kLanes;
    x[v] = Ops<V>::template load_up_to<F>(in + at, (count - at) * 4);
  }
  body(i, count - i, x);
}

template <typename V, bool kByReciprocal = false>
void quantize(int64_t count, const float* in, uint8_t* out, const LinearParameters& shared) {
  if constexpr (!kByReciprocal) {
    if (shared.by_reciprocal) return quantize<V, true>(count, in, out, shared);
  }
  using O = Ops<V>;
  using F = typename V::F;
  const LinearParameters p = shared;
  const Rounder<V> rounder({p.rounding.zero_point});
  for_each_four_vectors<V>(count, in, [&](int64_t i, int64_t size, F(&x)[4]) OCTET_INLINE_LAMBDA {
    OCTET_EACH (v, 4) x[v] = in_steps<V, kByReciprocal>(x[v], p);
    O::store_up_to(out + i, V::gather_packed(rounder(x)) ^ p.flip, size);
  });
}

template <typename V>
void quantize_rgb(int64_t pixels, Rows<const float> planes, uint8_t* out,
                  const LinearParameters& shared) {
  using O = Ops<V>;
  using F = typename V::F;
  const LinearParameters p = shared;
  for (int64_t i = 0; i < pixels; i += V::kLanes) {
    typename V::I packed{};
    OCTET_UNROLL
    for (int plane = 0; plane < 3; ++plane) {
      const F x =
          O::template load_up_to<F>(planes.data + plane * planes.stride + i, (pixels - i) * 4);
      packed |= (V::round(in_steps<V>(x, p)) + p.rounding.zero_point) << (8 * plane);
    }
    // A whole vector's excess is overwritten by the next pixels.
    O::store_up_to(out + 3 * i, V::drop_fourth(packed) ^ p.flip, 3 * (pixels - i));
  }
}

template <typename V>
void dequantize(int64_t count, const uint8_t* in, float* out, const LinearParameters& shared) {
  using O = Ops<V>;
  const LinearParameters p = shared;
  const auto zero = static_cast<float>(p.rounding.zero_point);
  for (int64_t i = 0; i < count; i += kBytes<V>) {
    typename V::F x[4];
    const auto bytes = O::template load_up_to<typename V::B>(in + i, count - i);
    O::unpack_floats(V::scatter_packed(bytes ^ p.flip), x);
    OCTET_UNROLL
    for (int v = 0; v < 4; ++v) {
      const int64_t at = i + v * V::kLanes;
      O::store_up_to(out + at, (x[v] - zero) * p.scale, (count - at) * 4);
    }
  }
}

template <typename V>
void extend_range(int64_t count, const float* in, float* range) {
  using O = Ops<V>;
  using F = typename V::F;
  F low[4] = {}, high[4] = {};
  for_each_four_vectors<V>(count, in, [&](int64_t, int64_t, F(&x)[4]) OCTET_INLINE_LAMBDA {
    OCTET_EACH (v, 4) {
      low[v] = V::min(x[v], low[v]);
      high[v] = V::max(x[v], high[v]);
    }
  });
  const F all_lows = V::min(V::min(low[0], low[1]), V::min(low[2], low[3]));
  const F all_highs = V::max(V::max(high[0], high[1]), V::max(high[2], high[3]));
  // Four lanes at a time, since a row may be short enough for this to count.
  typedef float Four __attribute__((vector_size(16)));
  Four lows[V::kLanes / 4], highs[V::kLanes / 4];
  O::store(lows, all_lows);
  O::store(highs, all_highs);
  OCTET_EACH (part, V::kLanes / 4) {
    lows[0] = O::min(lows[part], lows[0]);
    highs[0] = O::max(highs[part], highs[0]);
  }
  float lowest = range[0], highest = range[1];
  OCTET_EACH (lane, 4) {
    lowest = O::template min<float>(lows[0][lane], lowest);
    highest = O::template max<float>(highs[0][lane], highest);
  }
  range[0] = lowest;
  range[1] = highest;
}

}  // namespace octet::int8
