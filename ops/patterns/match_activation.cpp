// Exporters order the arithmetic of GELU, SiLU and hard-swish in many ways. Instead of listing
// them, the matcher follows the nodes that depend on x alone, keeps each value as a formula in x,
// and stops at the last one that fits an `Activation`.

#include "ops/patterns/match_activation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/tensor_values.h"

namespace octet {
namespace {

/// Longer than any spelling in use; it bounds the search.
constexpr size_t kMaxNodes = 12;

/// An activation of x, or else a cubic polynomial in x.
struct Formula {
  std::array<float, 4> coefficients = {};
  std::optional<Activation> activation = std::nullopt;

  int degree() const {
    int degree = 3;
    while (degree > 0 && coefficients[degree] == 0) --degree;
    return degree;
  }
  bool is_constant() const { return !activation && degree() == 0; }
  bool is_multiple_of_x() const { return !activation && degree() == 1 && coefficients[0] == 0; }
};

using MaybeFormula = std::optional<Formula>;

Formula number(float value) { return {{value}}; }

MaybeFormula add(Formula a, Formula b) {
  if (b.activation) std::swap(a, b);
  if (a.activation) {
    if (!b.is_constant() || a.activation->gated) return std::nullopt;
    a.activation->offset += b.coefficients[0];
    return a;
  }
  for (size_t i = 0; i < a.coefficients.size(); ++i) a.coefficients[i] += b.coefficients[i];
  return a;
}

MaybeFormula multiply(Formula a, Formula b) {
  if (b.activation) std::swap(a, b);
  if (a.activation) {
    if (!b.is_constant() && (!b.is_multiple_of_x() || a.activation->gated)) return std::nullopt;
    a.activation->gated |= !b.is_constant();
    a.activation->scale *= b.coefficients[b.degree()];
    a.activation->offset *= b.coefficients[b.degree()];
    return a;
  }
  if (a.degree() + b.degree() > 3) return std::nullopt;
  Formula result;
  for (int i = 0; i <= a.degree(); ++i) {
    for (int j = 0; j <= b.degree(); ++j) {
      result.coefficients[i + j] += a.coefficients[i] * b.coefficients[j];
    }
  }
  return result;
}

MaybeFormula apply_arithmetic(const Node& node, const Formula& a, const Formula& b) {
  if (node.is("Add")) return add(a, b);
  if (node.is("Mul")) return multiply(a, b);
  if (!b.is_constant()) return std::nullopt;
  const float constant = b.coefficients[0];
  if (node.is("Sub")) return add(a, number(-constant));
  if (node.is("Div") && std::isnormal(1 / constant)) return multiply(a, number(1 / constant));
  if (node.is("Pow") && constant == 3) {
    if (const MaybeFormula square = multiply(a, a)) return multiply(*square, a);
  }
  return std::nullopt;
}

/// `function` of `argument`.
MaybeFormula compose(Activation function, const Formula& argument) {
  const auto& c = argument.coefficients;
  if (argument.activation && function.curve == Curve::Tanh) {
    // Mish, as exporters spell it.
    Activation inner = *argument.activation;
    if (inner.curve != Curve::Softplus || inner.scale != 1 || inner.offset != 0 || inner.gated) {
      return std::nullopt;
    }
    inner.curve = Curve::TanhOfSoftplus;
    return Formula{{}, inner};
  }
  if (argument.activation || c[1] == 0 || c[2] != 0) return std::nullopt;
  if (function.gated && (c[0] != 0 || c[1] != 1)) return std::nullopt;
  if (c[3] != 0) {
    if (function.curve != Curve::Tanh || c[0] != 0) return std::nullopt;
    function.curve = Curve::TanhOfCubic;
    function.alpha = c[3] / (c[1] * c[1] * c[1]);
  }
  if (c[0] != 0) function.shift += function.slope * c[0];
  function.slope *= c[1];
  return Formula{{}, function};
}

Activation gelu(bool by_tanh) {
  if (!by_tanh) {
    const float slope = 1 / std::numbers::sqrt2_v<float>;
    return {.curve = Curve::Erf, .slope = slope, .scale = 0.5f, .offset = 0.5f, .gated = true};
  }
  const float slope = std::sqrt(2 / std::numbers::pi_v<float>);
  return {.curve = Curve::TanhOfCubic,
          .alpha = 0.044715f / (slope * slope),
          .slope = slope,
          .scale = 0.5f,
          .offset = 0.5f,
          .gated = true};
}

/// What a node does to its first input, if it is an activation by itself.
std::optional<Activation> function_of(PatternContext& context, const Node& node) {
  static constexpr std::pair<std::string_view, Curve> kPlainCurves[] = {
      {"Sigmoid", Curve::Sigmoid},   {"Tanh", Curve::Tanh},   {"Erf", Curve::Erf},
      {"Exp", Curve::Exp},           {"Log", Curve::Log},     {"Softplus", Curve::Softplus},
      {"Softsign", Curve::Softsign}, {"Sqrt", Curve::Sqrt},   {"Reciprocal", Curve::Reciprocal},
      {"Abs", Curve::Abs},           {"Floor", Curve::Floor}, {"Ceil", Curve::Ceil},
      {"Round", Curve::Round}};
  for (const auto& [type, curve] : kPlainCurves) {
    if (node.is(type)) return Activation{.curve = curve};
  }
  if (const auto bounds = clamp_bounds(context.graph(), node)) return Activation{.bounds = *bounds};
  const auto real = [&](std::string_view name, float fallback) {
    return node.attributes.real(name, fallback);
  };
  if (node.is("Neg")) return Activation{.slope = -1};
  if (node.is("Gelu")) return gelu(node.attributes.text("approximate", "none") == "tanh");
  if (node.is("LeakyRelu")) return Activation{.curve = Curve::Leaky, .alpha = real("alpha", 0.01f)};
  if (node.is("Elu")) return Activation{.curve = Curve::Elu, .alpha = real("alpha", 1)};
  if (node.is("Selu")) {
    return Activation{.curve = Curve::Elu,
                      .alpha = real("alpha", 1.67326319f),
                      .scale = real("gamma", 1.05070102f)};
  }
  if (node.is("Celu") && real("alpha", 1) > 0) {
    return Activation{
        .curve = Curve::Elu, .alpha = 1, .slope = 1 / real("alpha", 1), .scale = real("alpha", 1)};
  }
  if (node.is("Mish")) return Activation{.curve = Curve::TanhOfSoftplus, .gated = true};
  if (node.is("Swish")) {
    return Activation{.curve = Curve::Sigmoid, .slope = real("alpha", 1), .gated = true};
  }
  if (node.is("HardSigmoid")) {
    return Activation{.bounds = {0, 1}, .slope = real("alpha", 0.2f), .shift = real("beta", 0.5f)};
  }
  if (node.is("HardSwish")) {
    return Activation{.bounds = {0, 1}, .slope = 1.f / 6, .shift = 0.5f, .gated = true};
  }
  if (node.is("PRelu") || node.is("Pow")) {
    const std::optional<float> constant = context.scalar(node.input(1));
    if (constant && node.is("PRelu")) return Activation{.curve = Curve::Leaky, .alpha = *constant};
    if (constant == 2.f) return Activation{.gated = true};
    if (constant == -1.f) return Activation{.curve = Curve::Reciprocal};
    if (constant == 0.5f) return Activation{.curve = Curve::Sqrt};
  }
  return std::nullopt;
}

/// Folding arithmetic changes its rounding, which a later Round or Floor would magnify. So several
/// nodes are taken only in the shapes of activations: x times a curve, or a hard sigmoid.
bool may_span_nodes(const Activation& activation) {
  const Curve curve = activation.curve;
  if (curve == Curve::Floor || curve == Curve::Ceil || curve == Curve::Round) return false;
  return activation.gated ||
         (activation.curve == Curve::Clamp && activation.slope == 1 && activation.shift != 0);
}

struct ActivationMatch {
  Activation activation;
  std::vector<NodeId> nodes;  ///< In graph order.
};

class Matcher {
 public:
  Matcher(PatternContext& context, ValueId x) : context_(context), x_(x) {}

  std::optional<ActivationMatch> run(NodeId first, ActivationTest accept) {
    std::optional<ActivationMatch> best;
    const auto consider = [&](const Activation& found) {
      if (!accept || accept(found)) best = ActivationMatch{found, nodes_};
    };
    for (NodeId id = first; id != NodeId::None && nodes_.size() < kMaxNodes; id = next_after(id)) {
      const Node& node = context_.graph()[id];
      const MaybeFormula formula = context_.available(id) ? evaluate(node) : std::nullopt;
      if (!formula || !context_.same_shape(node.output(), x_)) break;
      nodes_.push_back(id);
      if (nodes_.size() == 1 && node.is("Pow") && !formula->activation && formula->degree() == 3) {
        consider({.curve = Curve::Square, .gated = true});
      }
      if (formula->activation && (nodes_.size() == 1 || may_span_nodes(*formula->activation)) &&
          all_values_stay_inside()) {
        consider(*formula->activation);
      }
      values_.emplace_back(node.output(), *formula);
    }
    return best;
  }

 private:
  MaybeFormula formula_of(ValueId value) const {
    if (value == x_) return Formula{{0, 1}};
    for (const auto& [known, formula] : values_) {
      if (known == value) return formula;
    }
    const std::optional<float> constant = context_.scalar(value);
    return constant && std::isfinite(*constant) ? MaybeFormula(number(*constant)) : std::nullopt;
  }

  MaybeFormula evaluate(const Node& node) const {
    const MaybeFormula a = formula_of(node.input(0));
    if (!a) return std::nullopt;
    if (const auto function = function_of(context_, node)) return compose(*function, *a);
    const bool arithmetic =
        node.inputs.size() == 2 && is_any(node, {"Add", "Sub", "Mul", "Div", "Pow"});
    const MaybeFormula b = arithmetic ? formula_of(node.input(1)) : std::nullopt;
    return b ? apply_arithmetic(node, *a, *b) : std::nullopt;
  }

  /// The first node after `id` that reads x or a value made from it.
  NodeId next_after(NodeId id) const {
    NodeId next = NodeId::None;
    const auto consider = [&](ValueId value) {
      const auto consumers = context_.uses().consumers(value);
      const auto found = std::upper_bound(consumers.begin(), consumers.end(), id);
      if (found != consumers.end() && (next == NodeId::None || *found < next)) next = *found;
    };
    consider(x_);
    for (const auto& entry : values_) consider(entry.first);
    return next;
  }

  bool all_values_stay_inside() const {
    return std::all_of(values_.begin(), values_.end(), [&](const auto& entry) {
      const auto consumers = context_.uses().consumers(entry.first);
      return !context_.uses().exposed(entry.first) && !consumers.empty() &&
             consumers.back() <= nodes_.back();
    });
  }

  PatternContext& context_;
  ValueId x_;
  std::vector<NodeId> nodes_;
  std::vector<std::pair<ValueId, Formula>> values_;
};

/// Where(IsNaN(x), constant, x), with which PyTorch guards attention against wholly masked rows.
std::optional<ActivationMatch> match_nan_guard(PatternContext& context, NodeId test) {
  const Node& node = context.graph()[test];
  if (!node.is("IsNaN") || !context.available(test)) return std::nullopt;
  Cursor cursor = Cursor::after(context, test);
  const Node* where = cursor.take("Where");
  const auto fill = where ? context.scalar(where->input(1)) : std::nullopt;
  if (!fill || where->input(2) != node.input(0) ||
      !context.same_shape(cursor.value, node.input(0))) {
    return std::nullopt;
  }
  return ActivationMatch{{.curve = Curve::NanTo, .alpha = *fill}, cursor.nodes};
}

std::optional<ActivationMatch> match(const Cursor& cursor, NodeId first, ActivationTest accept) {
  auto guard = match_nan_guard(cursor.context, first);
  if (guard && (!accept || accept(guard->activation))) return guard;
  return Matcher(cursor.context, cursor.value).run(first, accept);
}

Activation take(Cursor& cursor, const ActivationMatch& found) {
  cursor.nodes.insert(cursor.nodes.end(), found.nodes.begin(), found.nodes.end());
  cursor.value = cursor.context.graph()[found.nodes.back()].output();
  return found.activation;
}

}  // namespace

std::optional<Activation> take_activation_from(Cursor& cursor, NodeId first,
                                               ActivationTest accept) {
  const std::optional<ActivationMatch> found = match(cursor, first, accept);
  return found ? std::optional(take(cursor, *found)) : std::nullopt;
}

std::optional<Activation> take_activation(Cursor& cursor, ActivationTest accept) {
  const auto readers = cursor.context.uses().consumers(cursor.value);
  if (readers.empty() || cursor.context.uses().exposed(cursor.value)) return std::nullopt;
  const std::optional<ActivationMatch> found = match(cursor, readers.front(), accept);
  const auto is_matched = [&](NodeId id) { return std::ranges::count(found->nodes, id) > 0; };
  if (!found || !std::ranges::all_of(readers, is_matched)) return std::nullopt;
  return take(cursor, *found);
}

std::optional<Bounds> clamp_bounds(const Graph& graph, const Node& node) {
  if (node.is("Relu")) return Bounds{.low = 0};
  if (!node.is("Clip")) return std::nullopt;
  const auto bound = [&](size_t input, std::string_view name,
                         float fallback) -> std::optional<float> {
    if (node.input(input) == ValueId::None) return node.attributes.real(name, fallback);
    const Tensor* limit = graph.constant(node.input(input));
    if (!limit || limit->size() != 1) return std::nullopt;
    return static_cast<float>(number_at(*limit));
  };
  const std::optional<float> low = bound(1, "min", -kInfinity);
  const std::optional<float> high = bound(2, "max", kInfinity);
  if (!low || !high) return std::nullopt;
  return Bounds{*low, *high};
}

Bounds take_clamps(Cursor& cursor) {
  Bounds all;
  for (const Node* node = cursor.next(); node; node = cursor.next()) {
    const std::optional<Bounds> own = clamp_bounds(cursor.context.graph(), *node);
    if (!own || std::isnan(own->low) || std::isnan(own->high)) break;
    const auto clamp = [&](float x) { return std::min(std::max(x, own->low), own->high); };
    all = {clamp(all.low), clamp(all.high)};
    cursor.advance();
  }
  return all;
}

bool only_clamps(const Activation& activation) {
  return activation.curve == Curve::Clamp && activation.slope == 1 && activation.shift == 0 &&
         activation.scale == 1 && activation.offset == 0 && !activation.gated;
}

bool is_gelu(const Activation& activation) {
  const Activation exact = gelu(activation.curve == Curve::TanhOfCubic);
  // Exporters write the constants to six digits or more.
  const auto near = [](float a, float b) { return std::abs(a - b) <= 2e-6F; };
  return activation.curve == exact.curve && activation.gated && activation.shift == 0 &&
         activation.scale == exact.scale && activation.offset == exact.offset &&
         near(activation.slope, exact.slope) && near(activation.alpha, exact.alpha);
}

bool has_int8_form(const Activation& activation) {
  if (is_gelu(activation)) return true;
  if (activation.offset != 0) return false;
  switch (activation.curve) {
    case Curve::Clamp:
      // A hard sigmoid is spelled with a slope or with a scale. A further factor is left to join
      // the multiplier of the rounding, where it costs nothing.
      return !only_clamps(activation) && (activation.slope == 1 || activation.scale == 1) &&
             std::isfinite(activation.bounds.high - activation.bounds.low);
    case Curve::Sigmoid: return activation.scale == 1;
    case Curve::TanhOfSoftplus: return activation.scale == 1 && activation.gated;
    case Curve::Leaky:
      return activation.scale == 1 && activation.slope == 1 && activation.shift == 0 &&
             !activation.gated;
    default: return false;
  }
}

}  // namespace octet
