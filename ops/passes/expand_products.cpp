// ONNX Runtime's fused products and activations.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/passes/expansion.h"
#include "runtime/fail.h"

namespace octet {
namespace {

/// x * (1 + curve) / 2
ValueId gate(Expansion& e, ValueId x, ValueId curve) {
  return e.add("Mul", {e.add("Mul", {x, e.add("Add", {curve, e.number(1)})}), e.number(0.5f)});
}

ValueId times(Expansion& e, ValueId x, float factor) {
  return factor == 1 ? x : e.add("Mul", {x, e.number(factor)});
}

void expand_gelu(Expansion& e) {
  const bool biased = e.node().op_type == "BiasGelu";
  e.accept(biased ? 2 : 1, 1, {});
  const ValueId x = e.plus(e.required(0), biased ? e.required(1) : ValueId::None);
  e.finish(gate(e, x, e.add("Erf", {e.add("Div", {x, e.number(std::numbers::sqrt2_v<float>)})})));
}

void expand_fast_gelu(Expansion& e) {
  e.accept(2, 1, {});
  const ValueId x = e.plus(e.required(0), e.optional(1));
  const ValueId cubic = e.add("Add", {x, times(e, e.add("Pow", {x, e.number(3)}), 0.044715f)});
  e.finish(gate(e, x, e.add("Tanh", {times(e, cubic, std::sqrt(2 / std::numbers::pi_v<float>))})));
}

void expand_quick_gelu(Expansion& e) {
  e.accept(1, 1, {"alpha"});
  const ValueId x = e.required(0);
  e.finish(e.add("Mul", {x, e.add("Sigmoid", {times(e, x, e.real("alpha", 1.702f))})}));
}

/// An activation that may be fused, and its parameters in the order of `activation_params`.
struct FusedActivation {
  std::string_view name;
  std::array<std::string_view, 2> parameters = {};
};

constexpr FusedActivation kActivations[] = {
    {""},
    {"Celu", {"alpha"}},
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"ParametricSoftplus", {"alpha", "beta"}},
    {"Relu"},
    {"ScaledTanh", {"alpha", "beta"}},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

const FusedActivation& activation_of(const Expansion& e) {
  const std::string_view name = e.node().attributes.text("activation", "");
  const auto* found = std::ranges::find(kActivations, name, &FusedActivation::name);
  if (found == std::end(kActivations))
    fail(ErrorCode::Unsupported, "the activation '{}' is not supported", name);
  return *found;
}

ValueId activate(Expansion& e, ValueId x, std::string_view name, const Attributes& parameters) {
  if (name.empty()) return x;
  if (name == "Clip")
    return e.add("Clip", {x, e.number(parameters.real("min")), e.number(parameters.real("max"))});
  if (name == "HardSwish")
    return e.add("Mul", {x, e.add("HardSigmoid", {x}, {{"alpha", 1.f / 6}, {"beta", 0.5f}})});
  if (name == "ScaledTanh" || name == "ParametricSoftplus") {
    const ValueId scaled = times(e, x, parameters.real("beta"));
    return times(e, e.add(name == "ScaledTanh" ? "Tanh" : "Softplus", {scaled}),
                 parameters.real("alpha"));
  }
  return e.add(std::string(name), {x}, parameters);
}

void expand_fused_conv(Expansion& e) {
  e.accept(4, 1,
           {"activation", "activation_params", "auto_pad", "dilations", "group", "kernel_shape",
            "pads", "strides"});
  const auto& [name, names] = activation_of(e);
  const std::span<const float> given = e.node().attributes.reals("activation_params");
  const size_t count = names.size() - std::ranges::count(names, std::string_view());
  if (given.size() != count) {
    fail(ErrorCode::InvalidModel, "activation_params has {} number(s), but '{}' takes {}",
         given.size(), name, count);
  }
  Attributes parameters;
  for (size_t i = 0; i < count; ++i) parameters.set(names[i], given[i]);
  Attributes window = e.attributes_without("activation");
  window.erase("activation_params");
  const ValueId result = e.add("Conv", {e.required(0), e.required(1), e.optional(2)}, window);
  e.finish(activate(e, e.plus(result, e.optional(3)), name, parameters));
}

void expand_fused_gemm(Expansion& e) {
  constexpr std::string_view kPrefix = "activation_";
  e.accept(3, 1,
           {"activation", "activation_alpha", "activation_beta", "activation_gamma", "alpha",
            "beta", "transA", "transB"});
  const auto& [name, names] = activation_of(e);
  Attributes own, parameters;
  for (const auto& [key, value] : e.node().attributes.entries()) {
    if (key.starts_with(kPrefix)) {
      const std::string parameter = key.substr(kPrefix.size());
      if (std::ranges::count(names, parameter) == 0)
        fail(ErrorCode::Unsupported, "attribute '{}' means nothing to '{}'", key, name);
      parameters.set(parameter, value);
    } else if (key != "activation") {
      own.set(key, value);
    }
  }
  const ValueId result = e.add("Gemm", {e.required(0), e.required(1), e.optional(2)}, own);
  e.finish(activate(e, result, name, parameters));
}

// Where the rank is not known yet, the axes that stay together are joined for the Transpose.

ValueId with_batch_moved(Expansion& e, ValueId x) {
  const ValueId shape = e.add("Shape", {x});
  const ValueId first = e.slice(shape, 0, 1), last = e.slice(shape, -1, INT64_MAX);
  const ValueId joined = e.add("Reshape", {x, e.concat({first, e.list({-1}), last})});
  return e.add("Reshape",
               {e.transpose(joined, {1, 0, 2}), e.concat({e.slice(shape, 1, -1), first, last})});
}

/// A vector stays as it is.
ValueId with_matrices_transposed(Expansion& e, ValueId x) {
  const ValueId shape = e.add("Shape", {x});
  const ValueId matrix = e.slice(e.concat({e.list({1}), shape}), -2, INT64_MAX);
  const ValueId joined = e.add("Reshape", {x, e.concat({e.list({-1}), matrix})});
  const ValueId swapped =
      e.concat({e.slice(shape, 0, -2), e.slice(shape, -1, INT64_MAX), e.slice(shape, -2, -1)});
  return e.add("Reshape", {e.transpose(joined, {0, 2, 1}), swapped});
}

ValueId operand(Expansion& e, ValueId x, bool moves_batch, bool transposes) {
  const std::optional<size_t> rank = e.known_rank(x);
  if (!rank) {
    if (moves_batch) x = with_batch_moved(e, x);
    return transposes ? with_matrices_transposed(e, x) : x;
  }
  if (*rank < 2 || !(moves_batch || transposes)) return x;
  std::vector<int64_t> order(*rank);
  std::iota(order.begin(), order.end(), 0);
  if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposes) std::swap(order[*rank - 2], order[*rank - 1]);
  return e.transpose(x, std::move(order));
}

void expand_fused_matmul(Expansion& e) {
  e.accept(2, 1, {"alpha", "transA", "transB", "transBatchA", "transBatchB"});
  const auto is_set = [&](std::string_view name) { return e.integer(name, 0) != 0; };
  const ValueId a = operand(e, e.required(0), is_set("transBatchA"), is_set("transA"));
  const ValueId b = operand(e, e.required(1), is_set("transBatchB"), is_set("transB"));
  e.finish(times(e, e.add("MatMul", {a, b}), e.real("alpha", 1)));
}

constexpr Expander kExpanders[] = {
    {{kMicrosoftDomain, "BiasGelu"}, expand_gelu},
    {{kMicrosoftDomain, "FastGelu"}, expand_fast_gelu},
    {{kMicrosoftDomain, "FusedConv"}, expand_fused_conv},
    {{kMicrosoftDomain, "FusedGemm"}, expand_fused_gemm},
    {{kMicrosoftDomain, "FusedMatMul"}, expand_fused_matmul},
    {{kMicrosoftDomain, "Gelu"}, expand_gelu},
    {{kMicrosoftDomain, "QuickGelu"}, expand_quick_gelu},
};

}  // namespace

std::span<const Expander> product_expanders() { return kExpanders; }

}  // namespace octet
