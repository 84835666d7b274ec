#pragma once

// The general epilogue. It uses only exactly rounded float operations, in a fixed order, so every
// instruction set gives the same bits.

#include "providers/int8/kernels/vector.h"

namespace octet::int8 {

/// e^-x, to a relative error of 4e-6.
template <typename V>
OCTET_INLINE typename V::F exp_negated(typename V::F x) {
  using O = Ops<V>;
  using F = typename V::F;
  using U = typename V::U;
  const F power = O::min(O::max(x * -1.44269504F, O::splat(-100)), O::splat(100));
  const auto whole = V::round(power);
  const F f = power - O::to_float(whole);
  const F fraction =
      (((f * 0.00958285F + 0.05590643F) * f + 0.24024099F) * f + 0.69312419F) * f + 1.0F;
  return (F)((U)fraction + ((U)whole << 23));
}

template <typename V, Activation kActivation>
OCTET_INLINE typename V::F activate(typename V::F x, const FinishArgs& args, int64_t column) {
  using O = Ops<V>;
  using F = typename V::F;
  if constexpr (kActivation == Activation::LeakyRelu) {
    return x < 0 ? x * O::template load<F>(args.slopes + column) : x;
  } else if constexpr (kActivation == Activation::HardSigmoid) {
    return O::min(O::max(x * args.alpha + args.beta, F{}), O::splat(1));
  } else if constexpr (kActivation == Activation::HardSwish) {
    return x * activate<V, Activation::HardSigmoid>(x, args, column);
  } else if constexpr (kActivation == Activation::Sigmoid) {
    return 1.0F / (1.0F + exp_negated<V>(x));
  } else if constexpr (kActivation == Activation::Swish) {
    return x / (1.0F + exp_negated<V>(x));
  } else {
    return x;
  }
}

/// Finishes `kVectors` vectors of columns from `column`, in every row.
template <typename V, Activation kActivation, int kVectors>
OCTET_INLINE void finish_columns(const FinishArgs& args, int64_t column) {
  using O = Ops<V>;
  using I = typename V::I;
  using U = typename V::U;
  using F = typename V::F;
  using B = typename V::B;
  const int64_t count = O::template min<int64_t>(args.extent.columns - column, kBytes<V>);
  const auto part = V::part(0, count);
  const auto bytes_left = [&](int v) { return (count - v * V::kLanes) * 4; };
  const Rounder<V> rounder(args.rounding);
  const F low = O::splat(args.low);
  const F high = O::splat(args.high);

  for (int64_t row = 0; row < args.extent.rows; ++row) {
    const int64_t out_at = row * args.output.stride + column;
    I sums[kVectors];
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = column + v * V::kLanes;
      sums[v] = O::template load<I>(args.sums.data + row * args.sums.stride + at);
      if (args.bias != nullptr) sums[v] = (I)((U)sums[v] + O::template load<U>(args.bias + at));
      if (args.weight_zero_points == nullptr) continue;
      const auto inputs = static_cast<uint32_t>(args.input_sums.data[row * args.input_sums.stride]);
      sums[v] = (I)((U)sums[v] - O::template load<U>(args.weight_zero_points + at) * inputs);
    }
    if (args.type == ResultType::Int32) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        O::store_up_to(static_cast<int32_t*>(args.output.data) + out_at + v * V::kLanes, sums[v],
                       bytes_left(v));
      }
      continue;
    }

    F values[4] = {};
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = column + v * V::kLanes;
      values[v] = O::to_float(sums[v]) * O::template load<F>(args.multipliers + at);
      if (args.offsets != nullptr) values[v] += O::template load<F>(args.offsets + at);
    }
    if (args.float_residual.data != nullptr) {
      const float* residual = args.float_residual.data + row * args.float_residual.stride + column;
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[v] += O::template load_up_to<F>(residual + v * V::kLanes, bytes_left(v));
      }
    } else if (args.byte_residual.data != nullptr) {
      const uint8_t* residual = args.byte_residual.data + row * args.byte_residual.stride + column;
      F terms[4];
      O::unpack_floats(V::scatter_packed(V::load_part(B{}, residual, part)), terms);
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        values[v] +=
            (terms[v] - static_cast<float>(args.residual_zero_point)) * args.residual_scale;
      }
    }
    OCTET_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      values[v] = activate<V, kActivation>(values[v], args, column + v * V::kLanes);
      values[v] = O::min(high, O::max(low, values[v]));
    }

    if (args.type == ResultType::Float) {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        O::store_up_to(static_cast<float*>(args.output.data) + out_at + v * V::kLanes, values[v],
                       bytes_left(v));
      }
    } else {
      OCTET_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        if (args.byte_multipliers == nullptr) {
          values[v] *= args.byte_multiplier;
        } else {
          values[v] *= O::template load<F>(args.byte_multipliers + column + v * V::kLanes);
          values[v] = O::min(O::splat(512), O::max(O::splat(-512), values[v]));
        }
      }
      V::store_part(static_cast<uint8_t*>(args.output.data) + out_at,
                    V::gather_packed(rounder(values)), part);
    }
  }
}

template <typename V, Activation kActivation>
__attribute__((noinline)) void finish_with(const FinishArgs& shared) {
  const FinishArgs args = shared;  // A copy, which the stores cannot alias.
  for (int64_t column = 0; column < args.extent.columns; column += kBytes<V>) {
    const int64_t left = args.extent.columns - column;
    if (left > 2 * V::kLanes) {
      finish_columns<V, kActivation, 4>(args, column);
    } else if (left > V::kLanes) {
      finish_columns<V, kActivation, 2>(args, column);
    } else {
      finish_columns<V, kActivation, 1>(args, column);
    }
  }
}

template <typename V>
void finish(const FinishArgs& args) {
  switch (args.activation) {
    case Activation::None: return finish_with<V, Activation::None>(args);
    case Activation::LeakyRelu: return finish_with<V, Activation::LeakyRelu>(args);
    case Activation::HardSigmoid: return finish_with<V, Activation::HardSigmoid>(args);
    case Activation::HardSwish: return finish_with<V, Activation::HardSwish>(args);
    case Activation::Sigmoid: return finish_with<V, Activation::Sigmoid>(args);
    case Activation::Swish: return finish_with<V, Activation::Swish>(args);
  }
}

}  // namespace octet::int8
