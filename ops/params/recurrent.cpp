#include "ops/params/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"

namespace octet {
namespace {

struct NamedActivation {
  std::string_view name;
  Activation defaults;
  /// Where ONNX's two parameters go, if it has them.
  float Activation::*alpha = nullptr;
  float Activation::*beta = nullptr;
};

constexpr NamedActivation kActivations[] = {
    {"sigmoid", {Curve::Sigmoid}},
    {"tanh", {Curve::Tanh}},
    {"relu", {.bounds = {0, kInfinity}}},
    {"affine", {.shift = 0}, &Activation::slope, &Activation::shift},
    {"leakyrelu", {.curve = Curve::Leaky, .alpha = 0.01f}, &Activation::alpha},
    {"thresholdedrelu", {.curve = Curve::Threshold, .alpha = 1}, &Activation::alpha},
    {"scaledtanh", {Curve::Tanh}, &Activation::scale, &Activation::slope},
    {"hardsigmoid",
     {.bounds = {0, 1}, .slope = 0.2f, .shift = 0.5f},
     &Activation::slope,
     &Activation::shift},
    {"elu", {.curve = Curve::Elu, .alpha = 1}, &Activation::alpha},
    {"softsign", {Curve::Softsign}},
    {"softplus", {Curve::Softplus}},
};

const NamedActivation& find_activation(std::string_view name) {
  const auto same = [](unsigned char a, char b) { return std::tolower(a) == b; };
  for (const NamedActivation& known : kActivations) {
    if (std::equal(name.begin(), name.end(), known.name.begin(), known.name.end(), same)) {
      return known;
    }
  }
  invalid("there is no activation '{}'", name);
}

void parse_activations(const Node& node, RecurrentGeometry& g) {
  const size_t each = g.cell == RecurrentCell::Lstm ? 3 : g.cell == RecurrentCell::Gru ? 2 : 1;
  const size_t count = each * g.directions;
  const auto names = node.attributes.texts("activations");
  if (!names.empty() && names.size() < count) {
    invalid("it lists {} activation(s), but needs {}", names.size(), count);
  }
  // Each activation that has parameters takes the next ones.
  auto alphas = node.attributes.reals("activation_alpha");
  auto betas = node.attributes.reals("activation_beta");
  const auto take = [](std::span<const float>& list, float& parameter) {
    if (list.empty()) return;
    parameter = list.front();
    list = list.subspan(1);
  };
  for (size_t i = 0; i < count; ++i) {
    const std::string_view usual = i % each == 0 && each > 1 ? "sigmoid" : "tanh";
    const NamedActivation& named = find_activation(names.empty() ? usual : names[i]);
    Activation& activation = g.activations[i / each][i % each];
    activation = named.defaults;
    if (named.alpha) take(alphas, activation.*named.alpha);
    if (named.beta) take(betas, activation.*named.beta);
    g.usual_activations &= named.name == usual;
  }
}

}  // namespace

RecurrentGeometry recurrent_geometry(const Node& node, const Shape& input,
                                     const Shape& state_weights) {
  if (input.size() != 3 || state_weights.size() != 3) {
    invalid("X and R must have 3 dimensions, but are {} and {}", to_string(input),
            to_string(state_weights));
  }
  RecurrentGeometry g;
  if (node.is("GRU")) g = {RecurrentCell::Gru, 3};
  if (node.is("LSTM")) g = {RecurrentCell::Lstm, 4};
  const size_t direction = choice(node, "direction", {"forward", "reverse", "bidirectional"});
  g.reverse = direction == 1;
  g.directions = direction == 2 ? 2 : 1;
  g.batch_first = node.attributes.integer("layout", 0) != 0;
  g.steps = input[g.batch_first ? 1 : 0];
  g.batch = input[g.batch_first ? 0 : 1];
  g.features = input[2];
  if (g.features == 0) invalid("X is {}, which has no features", to_string(input));
  g.hidden = positive_attribute(node, "hidden_size", state_weights[2]);
  if (const Shape wanted{g.directions, g.gates * g.hidden, g.hidden}; state_weights != wanted) {
    invalid("R is {}, but must be {}", to_string(state_weights), to_string(wanted));
  }
  g.linear_before_reset = node.attributes.integer("linear_before_reset", 0) != 0;
  g.input_forget = node.attributes.integer("input_forget", 0) != 0;
  g.clip = node.attributes.real("clip", g.clip);
  if (!(g.clip > 0)) invalid("clip is {}, but must be positive", g.clip);
  g.usual_activations = std::isinf(g.clip);
  parse_activations(node, g);
  return g;
}

}  // namespace octet
