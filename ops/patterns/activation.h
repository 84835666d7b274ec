#pragma once

// One description for all activation functions. It is compiled under every instruction set's flags,
// so it holds plain data and no code.

namespace octet {

constexpr float kInfinity = __builtin_inff();

struct Bounds {
  float low = -kInfinity;
  float high = kInfinity;
};

enum class Curve {
  Clamp,        ///< u held within `bounds`.
  Leaky,        ///< u, times `alpha` where it is negative.
  Elu,          ///< u, or alpha (e^u - 1) where it is negative.
  TanhOfCubic,  ///< tanh(u + alpha u^3).
  Sigmoid,
  Tanh,
  Erf,
  Exp,
  Log,
  Softplus,
  Softsign,
  Sqrt,
  Reciprocal,
  Abs,
  Square,
  TanhOfSoftplus,
  Floor,
  Ceil,
  Round,
  NanTo,      ///< u, or `alpha` where it is NaN.
  Threshold,  ///< u where it is above `alpha`, else 0. Only in reference recurrent kernels.
};

/// scale * curve(slope * x + shift) + offset, times x if `gated`. The default changes nothing;
/// its zeros are negative because adding those keeps the sign of a zero.
struct Activation {
  Curve curve = Curve::Clamp;
  Bounds bounds = {};
  float alpha = 0;
  float slope = 1;
  float shift = -0.0f;
  float scale = 1;
  float offset = -0.0f;
  bool gated = false;
};

}  // namespace octet
