#pragma once

// Routines in which each result depends on the inputs at one position.

#include "providers/fp32/kernels/curves.h"

namespace octet::fp32 {
namespace {

template <typename Function>
void apply_curve(const Activation& activation, Rows<const float> in, Extent extent, Rows<float> out,
                 Function curve) {
  const Vector slope(activation.slope), shift(activation.shift);
  const Vector scale(activation.scale), offset(activation.offset);
  const bool gated = activation.gated;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* from = in.data + row * in.stride;
    float* to = out.data + row * out.stride;
    for_each_vector(extent.columns, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
      const Vector x = lanes.load(from + i);
      const Vector y = fma(curve(fma(x, slope, shift)), scale, offset);
      lanes.store(to + i, gated ? x * y : y);
    });
  }
}

template <Curve kCurve>
OCTET_INLINE Bundle long_curve(const Bundle& u, const Bundle& alpha) {
  switch (kCurve) {
    case Curve::TanhOfCubic: return hyperbolic_tangent(u * fma(u * u, alpha, Bundle(1.f)));
    case Curve::Sigmoid: return sigmoid(u);
    case Curve::Tanh: return hyperbolic_tangent(u);
    case Curve::Erf: return error_function(u);
    case Curve::TanhOfSoftplus: return tanh_of_softplus(u);
    default: return exponential(u);
  }
}

/// Takes the members of a bundle from neighbouring rows. The last row stands in for missing ones.
template <typename Function>
OCTET_INLINE void map_bundles(Rows<const float> in, Extent extent, Rows<float> out,
                              const Function& function) {
  for (int64_t first = 0; first < extent.rows; first += kBundleSize) {
    const auto row = [&](int member) { return lesser(first + member, extent.rows - 1); };
    for (int64_t i = 0; i < extent.columns; i += kLanes) {
      const Lanes lanes = lanes_at(i, extent.columns);
      const auto get = [&](int member) {
        return lanes.load(in.data + row(member) * in.stride + i);
      };
      const auto put = [&](int member, Vector y) {
        lanes.store(out.data + row(member) * out.stride + i, y);
      };
      const Bundle y = function(Bundle(get(0), get(1), get(2), get(3)));
      put(0, y.a);
      put(1, y.b);
      put(2, y.c);
      put(3, y.d);
    }
  }
}

template <Curve kCurve>
void apply_to_bundles(const Activation& activation, Rows<const float> in, Extent extent,
                      Rows<float> out) {
  const Bundle alpha(activation.alpha);
  const Bundle slope(activation.slope), shift(activation.shift);
  const Bundle scale(activation.scale), offset(activation.offset);
  const bool gated = activation.gated;
  map_bundles(in, extent, out, [&](const Bundle& x) OCTET_INLINE_LAMBDA {
    const Bundle y = fma(long_curve<kCurve>(fma(x, slope, shift), alpha), scale, offset);
    return gated ? x * y : y;
  });
}

/// Of an activation whose curve is the sigmoid.
inline bool is_swish(const Activation& f) {
  return f.gated && f.slope >= 0x1p-10f && f.slope <= 0x1p10f && f.shift == 0 && f.scale == 1 &&
         f.offset == 0;
}

inline void apply_swish(const Activation& activation, Rows<const float> in, Extent extent,
                        Rows<float> out) {
  const float size = activation.slope * 1.44269504f;
  const Bundle exponent(-size), reach(128 / size);
  map_bundles(in, extent, out,
              [&](const Bundle& x) OCTET_INLINE_LAMBDA { return swish(x, exponent, reach); });
}

using Apply = void (*)(const Activation&, Rows<const float>, Extent, Rows<float>);

/// Calls an `apply_to_bundles`. Rows too few to fill a bundle are cut into shorter rows.
__attribute__((noinline)) inline void apply_in_bundles(Apply apply, const Activation& activation,
                                                       Rows<const float> in, Extent extent,
                                                       Rows<float> out) {
  const int64_t bundled_rows = extent.rows / kBundleSize * kBundleSize;
  if (bundled_rows > 0) apply(activation, in, {bundled_rows, extent.columns}, out);
  const int64_t vectors = extent.columns / kLanes;
  const int64_t whole = vectors * kLanes;
  for (int64_t row = bundled_rows; row < extent.rows; ++row) {
    apply(activation, {in.data + row * in.stride, kLanes}, {vectors, kLanes},
          {out.data + row * out.stride, kLanes});
  }
  if (whole == extent.columns || bundled_rows == extent.rows) return;
  apply(activation, {in.data + bundled_rows * in.stride + whole, in.stride},
        {extent.rows - bundled_rows, extent.columns - whole},
        {out.data + bundled_rows * out.stride + whole, out.stride});
}

inline void activate(const Activation& activation, Rows<const float> in, Extent extent,
                     Rows<float> out) {
  if (in.stride == extent.columns && out.stride == extent.columns) {
    extent = {1, extent.rows * extent.columns};
  }
  const auto apply = [&](auto curve) { apply_curve(activation, in, extent, out, curve); };
  const auto apply_long = [&](Apply curve) {
    apply_in_bundles(curve, activation, in, extent, out);
  };
  const Vector low(activation.bounds.low), high(activation.bounds.high), alpha(activation.alpha);
  const Vector zero(0.f), one(1.f);
  switch (activation.curve) {
    case Curve::Clamp: return apply([=](Vector u) { return clamp(u, low, high); });
    case Curve::Leaky: return apply([=](Vector u) { return leak(u, alpha); });
    case Curve::Elu:
      return apply([=](Vector u) {
        return xsimd::select(u < zero, alpha * exponential_minus_one(at_most(u, zero)), u);
      });
    case Curve::TanhOfCubic: return apply_long(apply_to_bundles<Curve::TanhOfCubic>);
    case Curve::Sigmoid:
      return apply_long(is_swish(activation) ? apply_swish : apply_to_bundles<Curve::Sigmoid>);
    case Curve::Tanh: return apply_long(apply_to_bundles<Curve::Tanh>);
    case Curve::Erf: return apply_long(apply_to_bundles<Curve::Erf>);
    case Curve::Exp: return apply_long(apply_to_bundles<Curve::Exp>);
    case Curve::Log: return apply([](Vector u) { return logarithm(u); });
    case Curve::Softplus: return apply([](Vector u) { return softplus(u); });
    case Curve::Softsign: return apply([=](Vector u) { return divide(u, one + xsimd::abs(u)); });
    case Curve::Sqrt: return apply([](Vector u) { return square_root(u); });
    case Curve::Reciprocal: return apply([=](Vector u) { return divide(one, u); });
    case Curve::Abs: return apply([](Vector u) { return xsimd::abs(u); });
    case Curve::Square: return apply([](Vector u) { return u * u; });
    case Curve::TanhOfSoftplus: return apply_long(apply_to_bundles<Curve::TanhOfSoftplus>);
    case Curve::Floor: return apply([](Vector u) { return round_down(u); });
    case Curve::Ceil:
      return apply([](Vector u) { return Vector(-1.f) * round_down(Vector(-1.f) * u); });
    case Curve::NanTo:
      // NOLINTNEXTLINE(misc-redundant-expression)
      return apply([=](Vector u) { return xsimd::select(u == u, u, alpha); });
    case Curve::Round: return apply([](Vector u) { return round_to_even(u); });
    case Curve::Threshold: break;  // Declined.
  }
}

template <typename SomeLanes>
OCTET_INLINE Vector read(Broadcast operand, int64_t row, int64_t column, SomeLanes lanes) {
  const float* start = operand.data + row * operand.stride;
  return operand.repeated ? Vector(*start) : lanes.load(start + column);
}

template <typename Function>
void combine_with(Broadcast a, Broadcast b, Extent extent, Rows<float> out, Function function) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* left = a.data + row * a.stride;
    const float* right = b.data + row * b.stride;
    float* to = out.data + row * out.stride;
    const Vector first_left(*left), first_right(*right);
    for_each_vector(extent.columns, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
      lanes.store(to + i, function(a.repeated ? first_left : lanes.load(left + i),
                                   b.repeated ? first_right : lanes.load(right + i)));
    });
  }
}

/// The larger and the smaller of two numbers; NaN if either is.
OCTET_INLINE Vector maximum(Vector a, Vector b) {
  return xsimd::select(b == b, at_least(a, b), b);  // NOLINT(misc-redundant-expression)
}
OCTET_INLINE Vector minimum(Vector a, Vector b) {
  return xsimd::select(b == b, at_most(a, b), b);  // NOLINT(misc-redundant-expression)
}

inline void combine(Arithmetic arithmetic, Broadcast a, Broadcast b, Extent extent,
                    Rows<float> out) {
  const auto apply = [&](auto function) { combine_with(a, b, extent, out, function); };
  switch (arithmetic) {
    case Arithmetic::Add: return apply([](Vector x, Vector y) { return x + y; });
    case Arithmetic::Subtract: return apply([](Vector x, Vector y) { return x - y; });
    case Arithmetic::Multiply: return apply([](Vector x, Vector y) { return x * y; });
    case Arithmetic::Divide: return apply([](Vector x, Vector y) { return divide(x, y); });
    case Arithmetic::Max: return apply([](Vector x, Vector y) { return maximum(x, y); });
    case Arithmetic::Min: return apply([](Vector x, Vector y) { return minimum(x, y); });
    case Arithmetic::PRelu: return apply([](Vector x, Vector y) { return leak(x, y); });
  }
}

/// Compilers vectorise these loops, narrowing included.
template <typename Test>
void compare_row(const float* __restrict a, const float* __restrict b, bool a_repeats,
                 bool b_repeats, int64_t count, uint8_t* __restrict out, Test test) {
  if (a_repeats && b_repeats) {
    __builtin_memset(out, test(*a, *b), count);
  } else if (a_repeats) {
    for (int64_t i = 0; i < count; ++i) out[i] = test(*a, b[i]);
  } else if (b_repeats) {
    for (int64_t i = 0; i < count; ++i) out[i] = test(a[i], *b);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = test(a[i], b[i]);
  }
}

inline void compare(Comparison comparison, Broadcast a, Broadcast b, Extent extent, uint8_t* out,
                    int64_t out_stride) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto apply = [&](auto test) {
      compare_row(a.data + row * a.stride, b.data + row * b.stride, a.repeated, b.repeated,
                  extent.columns, out + row * out_stride, test);
    };
    switch (comparison) {
      case Comparison::Less: apply([](float x, float y) { return x < y; }); break;
      case Comparison::LessOrEqual: apply([](float x, float y) { return x <= y; }); break;
      case Comparison::Equal: apply([](float x, float y) { return x == y; }); break;
    }
  }
}

inline void choose(Conditions conditions, Broadcast if_true, Broadcast if_false, Extent extent,
                   Rows<float> out) {
  constexpr int64_t kPiece = 256;
  float flags[kPiece];
  for (int64_t row = 0; row < extent.rows; ++row) {
    const uint8_t* bytes = conditions.data + row * conditions.stride;
    for (int64_t first = 0; first < extent.columns; first += kPiece) {
      const int64_t count = lesser(kPiece, extent.columns - first);
      for (int64_t i = 0; i < count; ++i) flags[i] = bytes[conditions.repeated ? 0 : first + i];
      for_each_vector(count, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
        lanes.store(out.data + row * out.stride + first + i,
                    xsimd::select(lanes.load(flags + i) == Vector(0.f),
                                  read(if_false, row, first + i, lanes),
                                  read(if_true, row, first + i, lanes)));
      });
    }
  }
}

inline void scale_columns(Rows<const float> in, const float* scale, const float* shift,
                          Bounds bounds, Extent extent, Rows<float> out) {
  const Vector low(bounds.low), high(bounds.high);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const float* from = in.data + row * in.stride;
    float* to = out.data + row * out.stride;
    for_each_vector(extent.columns, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
      const Vector y = fma(lanes.load(from + i), lanes.load(scale + i), lanes.load(shift + i));
      lanes.store(to + i, clamp(y, low, high));
    });
  }
}

/// The part of a `Finish` that is too long to repeat in every kernel. It runs on results that were
/// just stored, and so are in the nearest cache.
OCTET_INLINE void finish_stored(const Finish& finish, Extent extent, Rows<float> out) {
  if (finish.negative_slopes) {
    combine(Arithmetic::PRelu, {out.data, out.stride}, {finish.negative_slopes}, extent, out);
  }
  if (finish.activation) activate(*finish.activation, {out.data, out.stride}, extent, out);
}

inline void lstm_cell(const float* gates, int64_t size, float* cell, float* hidden) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const Lanes lanes = lanes_at(i, size);
    const auto gate = [&](int64_t index) { return lanes.load(gates + index * size + i); };
    const Vector kept = sigmoid(gate(2)) * lanes.load(cell + i);
    const Vector state = fma(sigmoid(gate(0)), hyperbolic_tangent(gate(3)), kept);
    lanes.store(cell + i, state);
    lanes.store(hidden + i, sigmoid(gate(1)) * hyperbolic_tangent(state));
  }
}

}  // namespace
}  // namespace octet::fp32
