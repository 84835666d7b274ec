// Functions of one element: mathematics, activations and tests. Floats are computed in double.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

template <Types Allowed, DataType Result = DataType::Undefined>
void infer_unary(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, Allowed);
  context.set_output(0, Result == DataType::Undefined ? x.type : Result, x.shape);
}

template <typename Wide = double, typename Function>
void map_elements(const OpCall& call, Function function) {
  Wide values[kChunk];
  const int64_t total = count_of(call.inputs[0]);
  for (int64_t first = 0; first < total; first += kChunk) {
    const int64_t count = std::min(kChunk, total - first);
    read_run(call.inputs[0], first, 1, count, values);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<Wide>(function(values[i]));
    write_run(call.outputs[0], first, count, values);
  }
}

// Through a pointer, so that the loop is compiled once for all the functions.
void map_reals(const OpCall& call, double (*function)(double)) { map_elements(call, function); }

template <double (*Function)(double)>
void run_real(const OpCall& call) {
  map_reals(call, Function);
}

/// For functions that must keep all 64 bits of an integer.
template <typename Function>
void run_exact(const OpCall& call) {
  with_wide_type(call.inputs[0].type(),
                 [&]<typename Wide>(Wide) { map_elements<Wide>(call, Function{}); });
}

struct Negate {
  double operator()(double x) const { return -x; }
  uint64_t operator()(uint64_t x) const { return 0 - x; }
  int64_t operator()(int64_t x) const { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }
};

struct Magnitude {
  double operator()(double x) const { return std::fabs(x); }
  uint64_t operator()(uint64_t x) const { return x; }
  int64_t operator()(int64_t x) const { return x < 0 ? Negate{}(x) : x; }
};

struct Rectify {
  template <typename T>
  T operator()(T x) const {
    return std::max(x, T{0});
  }
};

double sign(double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }
double reciprocal(double x) { return 1 / x; }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double softsign(double x) { return x / (1 + std::fabs(x)); }
double mish(double x) { return x * std::tanh(softplus(x)); }
double hard_swish(double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }
double is_nan(double x) { return std::isnan(x) ? 1 : 0; }
double gelu(double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); }

double gelu_by_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

bool uses_tanh(const Node& node) { return choice(node, "approximate", {"none", "tanh"}) == 1; }

void infer_gelu(const InferContext& context) {
  uses_tanh(context.node);
  infer_unary<kFloats>(context);
}

void run_gelu(const OpCall& call) { map_reals(call, uses_tanh(call.node) ? gelu_by_tanh : gelu); }

void run_leaky_relu(const OpCall& call) {
  const double alpha = call.node.attributes.real("alpha", 0.01F);
  map_elements(call, [=](double x) { return x < 0 ? alpha * x : x; });
}

double thresholded_relu(double x, double alpha) { return x > alpha ? x : 0; }
double elu(double x, double alpha) { return x < 0 ? alpha * std::expm1(x) : x; }
double celu(double x, double alpha) { return x < 0 ? alpha * std::expm1(x / alpha) : x; }
double swish(double x, double alpha) { return x * sigmoid(alpha * x); }

template <double (*Function)(double, double)>
void run_with_alpha(const OpCall& call) {
  const double alpha = call.node.attributes.real("alpha", 1.0F);
  map_elements(call, [=](double x) { return Function(x, alpha); });
}

void run_selu(const OpCall& call) {
  const double alpha = call.node.attributes.real("alpha", 1.67326319F);
  const double gamma = call.node.attributes.real("gamma", 1.05070102F);
  map_elements(call, [=](double x) { return gamma * elu(x, alpha); });
}

void run_hard_sigmoid(const OpCall& call) {
  const double alpha = call.node.attributes.real("alpha", 0.2F);
  const double beta = call.node.attributes.real("beta", 0.5F);
  map_elements(call, [=](double x) { return std::clamp(alpha * x + beta, 0.0, 1.0); });
}

void run_shrink(const OpCall& call) {
  const double limit = call.node.attributes.real("lambd", 0.5F);
  const double bias = call.node.attributes.real("bias", 0.0F);
  map_elements(call, [=](double x) {
    if (x < -limit) return x + bias;
    return x > limit ? x - bias : 0;
  });
}

void run_is_inf(const OpCall& call) {
  const bool negative = call.node.attributes.integer("detect_negative", 1) != 0;
  const bool positive = call.node.attributes.integer("detect_positive", 1) != 0;
  map_elements(call, [=](double x) { return std::isinf(x) && (x < 0 ? negative : positive); });
}

void run_not(const OpCall& call) {
  map_elements<uint64_t>(call, [](uint64_t x) { return x ^ 1U; });
}

void run_bitwise_not(const OpCall& call) {
  map_elements<uint64_t>(call, [](uint64_t x) { return ~x; });
}

void infer_clip(const InferContext& context) {
  infer_unary<kNumbers>(context);
  for (const size_t bound : {1, 2}) {
    if (context.has_input(bound)) scalar_input(context, bound, only(context.inputs[0].type));
  }
}

void run_clip(const OpCall& call) {
  with_wide_type(call.inputs[0].type(), [&]<typename Wide>(Wide) {
    Wide low = std::numeric_limits<Wide>::lowest();
    Wide high = std::numeric_limits<Wide>::max();
    if constexpr (std::is_floating_point_v<Wide>) {
      low = call.node.attributes.real("min", -std::numeric_limits<float>::infinity());
      high = call.node.attributes.real("max", std::numeric_limits<float>::infinity());
    }
    if (call.has_input(1)) low = Reader<Wide>(call.inputs[1])[0];
    if (call.has_input(2)) high = Reader<Wide>(call.inputs[2])[0];
    // Where the bounds cross, the upper one wins.
    map_elements<Wide>(call, [=](Wide x) { return std::min(std::max(x, low), high); });
  });
}

constexpr auto kInferFloat = infer_unary<kFloats>;
constexpr auto kInferNumber = infer_unary<kNumbers>;

constexpr OpDef kUnaryOps[] = {
    {"Abs", 6, kInferNumber, run_exact<Magnitude>, 1, Trait::Arithmetic},
    {"Acos", 7, kInferFloat, run_real<std::acos>, 1, Trait::Arithmetic},
    {"Acosh", 9, kInferFloat, run_real<std::acosh>, 1, Trait::Arithmetic},
    {"Asin", 7, kInferFloat, run_real<std::asin>, 1, Trait::Arithmetic},
    {"Asinh", 9, kInferFloat, run_real<std::asinh>, 1, Trait::Arithmetic},
    {"Atan", 7, kInferFloat, run_real<std::atan>, 1, Trait::Arithmetic},
    {"Atanh", 9, kInferFloat, run_real<std::atanh>, 1, Trait::Arithmetic},
    {"BitwiseNot", 18, infer_unary<kIntegers>, run_bitwise_not, 1, Trait::Arithmetic},
    {"Ceil", 6, kInferFloat, run_real<std::ceil>, 1, Trait::Arithmetic},
    {"Celu", 12, kInferFloat, run_with_alpha<celu>, 1, Trait::Arithmetic},
    {"Clip", 6, infer_clip, run_clip, 3, Trait::Arithmetic},
    {"Cos", 7, kInferFloat, run_real<std::cos>, 1, Trait::Arithmetic},
    {"Cosh", 9, kInferFloat, run_real<std::cosh>, 1, Trait::Arithmetic},
    {"Elu", 6, kInferFloat, run_with_alpha<elu>, 1, Trait::Arithmetic},
    {"Erf", 9, kInferNumber, run_real<std::erf>, 1, Trait::Arithmetic},
    {"Exp", 6, kInferFloat, run_real<std::exp>, 1, Trait::Arithmetic},
    {"Expm1", 29, kInferFloat, run_real<std::expm1>, 1, Trait::Arithmetic},
    {"Floor", 6, kInferFloat, run_real<std::floor>, 1, Trait::Arithmetic},
    {"Gelu", 20, infer_gelu, run_gelu, 1, Trait::Arithmetic},
    {"HardSigmoid", 6, kInferFloat, run_hard_sigmoid, 1, Trait::Arithmetic},
    {"HardSwish", 14, kInferFloat, run_real<hard_swish>, 1, Trait::Arithmetic},
    {"IsInf", 10, infer_unary<kFloats, DataType::Bool>, run_is_inf, 1, Trait::Elementwise},
    {"IsNaN", 9, infer_unary<kFloats, DataType::Bool>, run_real<is_nan>, 1, Trait::Elementwise},
    {"LeakyRelu", 6, kInferFloat, run_leaky_relu, 1, Trait::Arithmetic},
    {"Log", 6, kInferFloat, run_real<std::log>, 1, Trait::Arithmetic},
    {"Log1p", 29, kInferFloat, run_real<std::log1p>, 1, Trait::Arithmetic},
    {"Mish", 18, kInferFloat, run_real<mish>, 1, Trait::Arithmetic},
    {"Neg", 6, kInferNumber, run_exact<Negate>, 1, Trait::Arithmetic},
    {"Not", 1, infer_unary<kBool>, run_not, 1, Trait::Arithmetic},
    {"Reciprocal", 6, kInferFloat, run_real<reciprocal>, 1, Trait::Arithmetic},
    {"Relu", 6, kInferNumber, run_exact<Rectify>, 1, Trait::Arithmetic},
    {"Round", 11, kInferFloat, run_real<std::nearbyint>, 1, Trait::Arithmetic},
    {"Selu", 6, kInferFloat, run_selu, 1, Trait::Arithmetic},
    {"Shrink", 9, kInferNumber, run_shrink, 1, Trait::Arithmetic},
    {"Sigmoid", 6, kInferFloat, run_real<sigmoid>, 1, Trait::Arithmetic},
    {"Sign", 9, kInferNumber, run_real<sign>, 1, Trait::Arithmetic},
    {"Sin", 7, kInferFloat, run_real<std::sin>, 1, Trait::Arithmetic},
    {"Sinh", 9, kInferFloat, run_real<std::sinh>, 1, Trait::Arithmetic},
    {"Softplus", 1, kInferFloat, run_real<softplus>, 1, Trait::Arithmetic},
    {"Softsign", 1, kInferFloat, run_real<softsign>, 1, Trait::Arithmetic},
    {"Sqrt", 6, kInferFloat, run_real<std::sqrt>, 1, Trait::Arithmetic},
    {"Swish", 24, kInferFloat, run_with_alpha<swish>, 1, Trait::Arithmetic},
    {"Tan", 7, kInferFloat, run_real<std::tan>, 1, Trait::Arithmetic},
    {"Tanh", 6, kInferFloat, run_real<std::tanh>, 1, Trait::Arithmetic},
    {"ThresholdedRelu", 10, kInferFloat, run_with_alpha<thresholded_relu>, 1, Trait::Arithmetic},
};

}  // namespace

std::span<const OpDef> unary_ops() { return kUnaryOps; }

}  // namespace octet
