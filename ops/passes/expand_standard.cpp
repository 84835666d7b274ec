// Operators of the standard domain that are a few plainer ones, which have fast kernels.

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/common/checks.h"
#include "ops/passes/expansion.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

constexpr int kSwishOpset = 24;
constexpr int kAnyRankGemmOpset = 29;

void expand_geglu(Expansion& e) {
  e.accept(2, 1, {"approximate"});
  e.finish(e.add("Mul", {e.add("Gelu", {e.required(0)}, e.node().attributes), e.required(1)}));
}

void expand_swiglu(Expansion& e) {
  e.accept(2, 1, {"alpha"});
  const ValueId gate = e.add("Swish", {e.required(0)}, e.node().attributes, kSwishOpset);
  e.finish(e.add("Mul", {gate, e.required(1)}));
}

void expand_affine(Expansion& e) {
  e.accept(1, 1, {"alpha", "beta"});
  const ValueId scaled = e.add("Mul", {e.required(0), e.number(e.real("alpha", 1))});
  e.finish(e.add("Add", {scaled, e.number(e.real("beta", 0))}));
}

void expand_image_scaler(Expansion& e) {
  e.accept(1, 1, {"bias", "scale"});
  const ValueId scaled = e.add("Mul", {e.required(0), e.number(e.real("scale", 1))});
  const auto bias = e.node().attributes.reals("bias");
  if (bias.empty()) return e.finish(scaled);
  const Tensor shifts = make_tensor<float>({1, std::ssize(bias), 1, 1}, {bias.begin(), bias.end()});
  e.finish(e.add("Add", {scaled, e.constant(shifts)}));
}

// A Gemm that stays takes only matrices, and says so if it is given anything else.
void expand_any_rank_gemm(Editor& editor, Node& node) {
  Expansion e(editor, node);
  const std::optional<size_t> rank = e.known_rank(e.required(0));
  const bool transposes_a = e.integer("transA", 0) != 0 && rank != size_t{1};
  const bool transposes_b = e.integer("transB", 0) != 0;
  const float alpha = e.real("alpha", 1);
  const float beta = e.real("beta", 1);
  if (rank == size_t{2} || (transposes_a && rank.value_or(0) < 2) ||
      ((alpha != 1 || beta != 1) && contains(kIntegers, editor.type(e.required(1))))) {
    return;
  }
  node.attributes = {};  // A stray one is as harmless here as on a Gemm that stays.
  e.accept(3, 1, {});
  const auto scaled = [&](ValueId value, float factor) {
    if (factor == 1) return value;
    return e.add("Mul", {value, e.add("CastLike", {e.number(factor), e.required(1)})});
  };
  ValueId a = e.required(0);
  if (transposes_a) {
    std::vector<int64_t> order(std::min(rank.value_or(2), Shape::kMaxRank));
    std::iota(order.begin(), order.end(), 0);
    std::iter_swap(order.end() - 1, order.end() - 2);
    a = e.transpose(a, std::move(order));
  }
  const ValueId b = transposes_b ? e.transpose(e.required(1), {1, 0}) : e.required(1);
  const ValueId product = scaled(e.add("MatMul", {a, b}), alpha);
  e.finish(e.has(2) && beta != 0 ? e.plus(product, scaled(e.required(2), beta)) : product);
}

constexpr Expander kExpanders[] = {
    {{"", "Affine"}, expand_affine},
    {{"", "GeGLU"}, expand_geglu},
    {{"", "ImageScaler"}, expand_image_scaler},
    {{"", "SwiGLU"}, expand_swiglu},
};

}  // namespace

std::span<const Expander> standard_expanders() { return kExpanders; }

void expand_opset_variant(Editor& editor, Node& node) {
  if (node.is("Gemm") && node.opset >= kAnyRankGemmOpset) return expand_any_rank_gemm(editor, node);
  if (node.is("Clip") && node.opset < 11 && node.inputs.size() == 1) {
    constexpr float kLargest = std::numeric_limits<float>::max();
    node.attributes.set("min", node.attributes.real("min", -kLargest));
    node.attributes.set("max", node.attributes.real("max", kLargest));
  }
}

}  // namespace octet
