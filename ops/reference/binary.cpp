// Functions of two or more broadcast inputs: arithmetic, comparison, logic and Where.

#include <cstring>
#include <functional>

#include "ops/common/arithmetic.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

template <Types Allowed, DataType Result = DataType::Undefined>
void infer_binary(const InferContext& context) {
  const TensorInfo& a = typed_input(context, 0, Allowed);
  const TensorInfo& b = typed_input(context, 1, only(a.type));
  context.set_output(0, Result == DataType::Undefined ? a.type : Result,
                     broadcast_shapes(a.shape, b.shape));
}

template <Types Allowed>
void infer_variadic(const InferContext& context) {
  const DataType type = typed_input(context, 0, Allowed).type;
  Shape shape;
  for (size_t i = 0; i < context.inputs.size(); ++i) {
    shape = broadcast_shapes(shape, typed_input(context, i, only(type)).shape);
  }
  context.set_output(0, type, shape);
}

/// Replaces each of `count` values of `a` with its function of that and `b`'s.
template <typename Wide>
using Combiner = void (*)(Wide* a, const Wide* b, int64_t count);

template <typename Wide, typename Function>
void combine_run(Wide* a, const Wide* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) a[i] = static_cast<Wide>(Function{}(a[i], b[i]));
}

/// `a` may be `result` itself.
template <typename Wide>
void combine(const Tensor& a, const Tensor& b, Tensor& result, Combiner<Wide> combiner) {
  const Shape& shape = result.shape();
  Wide left[kChunk];
  Wide right[kChunk];
  Runs run(shape, {broadcast_strides(a.shape(), shape), broadcast_strides(b.shape(), shape)},
           kChunk);
  for (; run; run.next()) {
    read_run(a, run.offset(0), run.step(0), run.length(), left);
    read_run(b, run.offset(1), run.step(1), run.length(), right);
    combiner(left, right, run.length());
    write_run(result, run.position(), run.length(), left);
  }
}

template <typename Function>
void combine(const Tensor& a, const Tensor& b, Tensor& result) {
  with_wide_type(a.type(), [&]<typename Wide>(Wide) {
    combine<Wide>(a, b, result, combine_run<Wide, Function>);
  });
}

template <typename Function>
void run_binary(const OpCall& call) {
  combine<Function>(call.inputs[0], call.inputs[1], call.outputs[0]);
}

template <typename Wide, typename Function>
void run_as(const OpCall& call) {
  combine<Wide>(call.inputs[0], call.inputs[1], call.outputs[0], combine_run<Wide, Function>);
}

template <typename Function>
void run_variadic(const OpCall& call) {
  Tensor& result = call.outputs[0];
  if (call.inputs.size() == 1) convert_elements(call.inputs[0], result);
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    combine<Function>(i == 1 ? call.inputs[0] : result, call.inputs[i], result);
  }
}

void require_divisor(bool nonzero) {
  if (!nonzero) fail(ErrorCode::InvalidArgument, "an integer is divided by zero");
}

struct Quotient {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) require_divisor(b != 0);
    // The lowest integer over -1 would trap.
    if (std::is_same_v<T, int64_t> && b == static_cast<T>(-1)) return Minus{}(T{0}, a);
    return a / b;
  }
};

/// Takes the sign of the dividend, as in C.
struct Remainder {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>) {
      return Minus{}(a, Times{}(Quotient{}(a, b), b));
    } else {
      return std::fmod(a, b);
    }
  }
};

/// Takes the sign of the divisor, as in Python.
struct Modulo {
  template <typename T>
  T operator()(T a, T b) const {
    const T remainder = Remainder{}(a, b);
    if constexpr (std::is_floating_point_v<T>) {
      if (remainder == 0) return std::copysign(remainder, b);
    }
    return remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder;
  }
};

struct RealPower {
  double operator()(double base, double exponent) const {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
};

struct IntegerPower {
  int64_t operator()(int64_t base, int64_t exponent) const {
    if (exponent < 0) {
      require_divisor(base != 0);
      if (base != 1 && base != -1) return 0;
      exponent &= 1;
    }
    int64_t result = 1;
    for (; exponent > 0; exponent /= 2, base = Times{}(base, base)) {
      if (exponent % 2 == 1) result = Times{}(result, base);
    }
    return result;
  }
};

struct SlopedRelu {
  template <typename T>
  T operator()(T x, T slope) const {
    return x > 0 ? x : Times{}(x, slope);
  }
};

struct ShiftLeft {
  uint64_t operator()(uint64_t x, uint64_t bits) const { return bits < 64 ? x << bits : 0; }
};

struct ShiftRight {
  uint64_t operator()(uint64_t x, uint64_t bits) const { return bits < 64 ? x >> bits : 0; }
};

/// Fills with the sign, which is all that a negative or too large shift leaves.
struct SignedShiftRight {
  int64_t operator()(int64_t x, int64_t bits) const {
    return x >> (bits < 0 || bits > 63 ? 63 : bits);
  }
};

void run_mean(const OpCall& call) {
  run_variadic<Plus>(call);
  const auto count = static_cast<double>(call.inputs.size());
  combine<Quotient>(call.outputs[0], Tensor::view(&count, {}), call.outputs[0]);
}

void run_mod(const OpCall& call) {
  if (call.node.attributes.integer("fmod", 0) != 0) return run_binary<Remainder>(call);
  run_binary<Modulo>(call);
}

void infer_pow(const InferContext& context) {
  const TensorInfo& base = typed_input(context, 0, kFloats | kIndices);
  const TensorInfo& exponent = typed_input(context, 1, kNumbers);
  context.set_output(0, base.type, broadcast_shapes(base.shape, exponent.shape));
}

void run_pow(const OpCall& call) {
  if (contains(kFloats, call.inputs[0].type()) || contains(kFloats, call.inputs[1].type())) {
    return run_as<double, RealPower>(call);
  }
  run_as<int64_t, IntegerPower>(call);
}

void infer_prelu(const InferContext& context) {
  infer_binary<kNumbers>(context);
  require_broadcasts_to(context.inputs[1].shape, context.inputs[0].shape);
}

void infer_bit_shift(const InferContext& context) {
  const std::string_view direction = context.node.attributes.text("direction");
  if (direction != "LEFT" && direction != "RIGHT") invalid("unknown direction '{}'", direction);
  infer_binary<kIntegers>(context);
}

void run_bit_shift(const OpCall& call) {
  if (call.node.attributes.text("direction") == "LEFT") return run_as<uint64_t, ShiftLeft>(call);
  if (contains(kUnsigned, call.inputs[0].type())) return run_as<uint64_t, ShiftRight>(call);
  run_as<int64_t, SignedShiftRight>(call);
}

void infer_where(const InferContext& context) {
  const TensorInfo& condition = typed_input(context, 0, kBool);
  const TensorInfo& a = context.input(1);
  const TensorInfo& b = typed_input(context, 2, only(a.type));
  context.set_output(0, a.type,
                     broadcast_shapes(condition.shape, broadcast_shapes(a.shape, b.shape)));
}

template <typename T>
void choose(const OpCall& call) {
  const Shape& shape = call.outputs[0].shape();
  const auto strides = [&](size_t i) { return broadcast_strides(call.inputs[i].shape(), shape); };
  for (Runs run(shape, {strides(0), strides(1), strides(2)}); run; run.next()) {
    const auto* condition = static_cast<const uint8_t*>(call.inputs[0].data()) + run.offset(0);
    const std::byte* a = address_of(call.inputs[1], run.offset(1));
    const std::byte* b = address_of(call.inputs[2], run.offset(2));
    std::byte* result = address_of(call.outputs[0], run.position());
    const int64_t steps[] = {run.step(0), run.step(1), run.step(2)};
    for (int64_t i = 0, length = run.length(); i < length; ++i) {
      const std::byte* chosen = condition[i * steps[0]] != 0 ? a + i * steps[1] * sizeof(T)
                                                             : b + i * steps[2] * sizeof(T);
      std::memcpy(result + i * sizeof(T), chosen, sizeof(T));
    }
  }
}

void run_where(const OpCall& call) {
  switch (element_size(call.outputs[0].type())) {
    case 1: return choose<uint8_t>(call);
    case 2: return choose<uint16_t>(call);
    case 4: return choose<uint32_t>(call);
    default: return choose<uint64_t>(call);
  }
}

constexpr auto kInferArithmetic = infer_binary<kNumbers>;
constexpr auto kInferComparison = infer_binary<kNumbers, DataType::Bool>;

constexpr OpDef kBinaryOps[] = {
    {"Add", 7, kInferArithmetic, run_binary<Plus>, 2, Trait::Arithmetic},
    {"And", 7, infer_binary<kBool>, run_as<uint64_t, std::bit_and<>>, 2, Trait::Arithmetic},
    {"BitShift", 11, infer_bit_shift, run_bit_shift, 2, Trait::Arithmetic},
    {"BitwiseAnd", 18, infer_binary<kIntegers>, run_as<uint64_t, std::bit_and<>>, 2,
     Trait::Arithmetic},
    {"BitwiseOr", 18, infer_binary<kIntegers>, run_as<uint64_t, std::bit_or<>>, 2,
     Trait::Arithmetic},
    {"BitwiseXor", 18, infer_binary<kIntegers>, run_as<uint64_t, std::bit_xor<>>, 2,
     Trait::Arithmetic},
    {"Div", 7, kInferArithmetic, run_binary<Quotient>, 2, Trait::Arithmetic},
    {"Equal", 7, infer_binary<kNumbers | kBool, DataType::Bool>, run_binary<std::equal_to<>>, 2,
     Trait::Elementwise},
    {"Greater", 7, kInferComparison, run_binary<std::greater<>>, 2, Trait::Elementwise},
    {"GreaterOrEqual", 12, kInferComparison, run_binary<std::greater_equal<>>, 2,
     Trait::Elementwise},
    {"Less", 7, kInferComparison, run_binary<std::less<>>, 2, Trait::Elementwise},
    {"LessOrEqual", 12, kInferComparison, run_binary<std::less_equal<>>, 2, Trait::Elementwise},
    {"Max", 6, infer_variadic<kNumbers>, run_variadic<Larger>, kVariadic, Trait::Arithmetic},
    {"Mean", 6, infer_variadic<kFloats>, run_mean, kVariadic, Trait::Arithmetic},
    {"Min", 6, infer_variadic<kNumbers>, run_variadic<Smaller>, kVariadic, Trait::Arithmetic},
    {"Mod", 10, kInferArithmetic, run_mod, 2, Trait::Arithmetic},
    {"Mul", 7, kInferArithmetic, run_binary<Times>, 2, Trait::Arithmetic},
    {"Or", 7, infer_binary<kBool>, run_as<uint64_t, std::bit_or<>>, 2, Trait::Arithmetic},
    {"PRelu", 7, infer_prelu, run_binary<SlopedRelu>, 2, Trait::Arithmetic},
    {"Pow", 7, infer_pow, run_pow, 2, Trait::Arithmetic},
    {"Sub", 7, kInferArithmetic, run_binary<Minus>, 2, Trait::Arithmetic},
    {"Sum", 6, infer_variadic<kFloats>, run_variadic<Plus>, kVariadic, Trait::Arithmetic},
    {"Where", 9, infer_where, run_where, 3, Trait::Elementwise},
    {"Xor", 7, infer_binary<kBool>, run_as<uint64_t, std::bit_xor<>>, 2, Trait::Arithmetic},
};

}  // namespace

std::span<const OpDef> binary_ops() { return kBinaryOps; }

}  // namespace octet
