#include "providers/int8/match_epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/patterns/match_activation.h"
#include "providers/int8/tables.h"
#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

/// A float shift joins the int32 bias where a unit of the sum is at most this many output steps,
/// so rounding it moves a result by at most 1/64 of a step.
constexpr double kFinestFoldedUnit = 1.0 / 32;

template <typename T, typename From>
std::vector<T> padded(const std::vector<From>& values) {
  std::vector<T> result(values.size() + kChannelPadding);
  std::transform(values.begin(), values.end(), result.begin(),
                 [](From value) { return static_cast<T>(value); });
  return result;
}

bool has_shifts(const ChannelAffine& affine) {
  return std::any_of(affine.shifts.begin(), affine.shifts.end(), [](double x) { return x != 0; });
}

/// The other operand of the Add that follows, if it has the same shape. A constant would have it
/// at one batch size only, and results must not depend on that.
ValueId addend(const Cursor& cursor) {
  const Node* add = cursor.next("Add");
  if (!add) return ValueId::None;
  const ValueId other = add->input(add->input(0) == cursor.value ? 1 : 0);
  const bool fits = cursor.context.shape(other) == cursor.context.shape(cursor.value);
  return fits && !cursor.context.constant(other) ? other : ValueId::None;
}

void match_residual(Cursor& cursor, MatchedEpilogue& matched) {
  const ValueId other = addend(cursor);
  if (other == ValueId::None) return;
  Epilogue& epilogue = matched.epilogue;
  if (const auto source = unsigned_source(cursor.context, other)) {
    epilogue.residual = Epilogue::Residual::Byte;
    epilogue.scalars.residual_scale = source->scale;
    epilogue.scalars.residual_zero_point = source->zero_point;
    matched.residual = source->bytes;
  } else {
    epilogue.residual = Epilogue::Residual::Float;
    matched.residual = other;
  }
  cursor.advance();
}

void set_hard_sigmoid(const Node& node, FinishArgs& scalars) {
  scalars.alpha = node.attributes.real("alpha", 0.2F);
  scalars.beta = node.attributes.real("beta", 0.5F);
}

/// `x * Sigmoid(x)` or `x * HardSigmoid(x)`.
bool match_gated(Cursor& cursor, FinishArgs& scalars) {
  const ClaimContext& context = cursor.context;
  const auto readers = context.uses().consumers(cursor.value);
  if (readers.size() != 2 || context.uses().exposed(cursor.value)) return false;
  const Node& gate = context.graph()[readers[0]];
  const Node& product = context.graph()[readers[1]];
  if (!(gate.is("Sigmoid") || gate.is("HardSigmoid")) || !product.is("Mul") ||
      !context.available(readers[0]) || context.fusable_consumer(gate.output()) != readers[1]) {
    return false;
  }
  scalars.activation = gate.is("Sigmoid") ? Activation::Swish : Activation::HardSwish;
  set_hard_sigmoid(gate, scalars);
  cursor.nodes.insert(cursor.nodes.end(), readers.begin(), readers.end());
  cursor.value = product.output();
  return true;
}

/// GELU through Erf or Tanh, as one node or spelled out.
bool match_gelu(Cursor& cursor, FinishArgs& scalars) {
  // A minimax fit of logit(normal CDF) / x in x^2, which puts GELU within 4e-6.
  constexpr std::array kErfTerms = {1.59570405F, 0.0728786475F, -2.2867275e-4F, -6.38650317e-5F,
                                    2.34668741e-6F};
  constexpr std::array kTanhTerms = {1.59576912F, 0.0713548163F, 0.F, 0.F, 0.F};
  const auto match = match_fusable_activation(cursor.context, cursor.value);
  if (!match) return false;
  const octet::Activation& found = match->activation;
  const auto near = [](float a, float b) { return std::abs(a - b) <= 2e-6F; };
  const bool by_erf = found.curve == Curve::Erf && near(found.slope, std::sqrt(0.5F));
  const bool by_tanh = found.curve == Curve::TanhOfCubic && near(2 * found.slope, kTanhTerms[0]) &&
                       near(2 * found.alpha * std::pow(found.slope, 3.F), kTanhTerms[1]);
  if (!(by_erf || by_tanh) || !found.gated || found.shift != 0 || found.scale != 0.5F ||
      found.offset != 0.5F) {
    return false;
  }
  scalars.activation = Activation::Gelu;
  std::ranges::copy(by_erf ? kErfTerms : kTanhTerms, scalars.gelu_terms);
  cursor.nodes.insert(cursor.nodes.end(), match->nodes.begin(), match->nodes.end());
  cursor.value = match->output;
  return true;
}

void match_activation(Cursor& cursor, size_t axis, Epilogue& epilogue) {
  FinishArgs& scalars = epilogue.scalars;
  if (match_gated(cursor, scalars) || match_gelu(cursor, scalars)) return;
  const Node* node = cursor.next();
  if (!node || node->input(0) != cursor.value) return;
  const Shape& shape = cursor.context.shape(cursor.value);
  if (node->is("LeakyRelu")) {
    scalars.activation = Activation::LeakyRelu;
    epilogue.slopes.assign(shape[axis] + kChannelPadding, node->attributes.real("alpha", 0.01F));
  } else if (node->is("PRelu")) {
    const auto slopes = per_channel_constant(cursor.context, node->input(1), shape, axis);
    if (!slopes) return;
    scalars.activation = Activation::LeakyRelu;
    epilogue.slopes = padded<float>(*slopes);
  } else if (node->is("HardSigmoid")) {
    scalars.activation = Activation::HardSigmoid;
    set_hard_sigmoid(*node, scalars);
  } else if (node->is("HardSwish")) {
    scalars.activation = Activation::HardSwish;
    scalars.alpha = 1.0F / 6;
    scalars.beta = 0.5F;
  } else if (node->is("Sigmoid")) {
    scalars.activation = Activation::Sigmoid;
  } else if (node->is("Swish") && node->attributes.real("alpha", 1) == 1) {
    scalars.activation = Activation::Swish;
  } else {
    return;
  }
  cursor.advance();
}

/// The residual Add of a file that quantizes the product first.
void match_add_of_bytes(Cursor& cursor, MatchedEpilogue& matched) {
  ClaimContext& context = cursor.context;
  Cursor ahead = cursor;
  if (matched.residual != ValueId::None || !ahead.next("DequantizeLinear")) return;
  const std::optional<Scaling> own = scaling_of(context, *ahead.next());
  ahead.advance();
  const ValueId other = addend(ahead);
  const auto source = other == ValueId::None ? std::nullopt : unsigned_source(context, other);
  if (!own || own->is_signed || !source) return;
  ahead.advance();
  const std::optional<Sink> sink = match_sink(ahead);
  matched.epilogue.add = sink ? add_parameters(*own, *source, false, *sink) : std::nullopt;
  if (!matched.epilogue.add) return;
  matched.residual = source->bytes;
  matched.epilogue.table_after_add = match_table(ahead);
  cursor.move_to(std::move(ahead));
}

/// Moves the shifts into the integer bias, if that loses next to nothing in every channel.
void fold_shifts(SumMeaning& meaning, double step) {
  auto& [scales, shifts] = meaning.affine;
  std::vector<int64_t> bias = meaning.bias;
  for (size_t c = 0; c < bias.size(); ++c) {
    if (shifts[c] == 0) continue;
    const double units = shifts[c] / scales[c];
    const auto taken = static_cast<double>(meaning.reach[c] + std::abs(bias[c]));
    if (!(std::abs(scales[c]) <= kFinestFoldedUnit * step && std::abs(units) + taken < 0x1p30)) {
      return;
    }
    bias[c] += std::llround(units);
  }
  meaning.bias = std::move(bias);
  std::fill(shifts.begin(), shifts.end(), 0);
}

/// Sets the per-channel vectors, to give multiples of `step`.
void set_channels(const SumMeaning& meaning, float step, Epilogue& epilogue) {
  epilogue.bias = padded<int32_t>(meaning.bias);
  epilogue.multipliers = padded<float>(meaning.affine.scales);
  for (float& multiplier : epilogue.multipliers) multiplier /= step;
  if (has_shifts(meaning.affine)) {
    epilogue.offsets = padded<float>(meaning.affine.shifts);
    for (float& offset : epilogue.offsets) offset /= step;
  }
}

bool rounds_unclamped(const SumMeaning& meaning, const Epilogue& epilogue) {
  for (size_t c = 0; c < meaning.bias.size(); ++c) {
    const auto largest = static_cast<double>(meaning.reach[c] + std::abs(meaning.bias[c]));
    if (!(largest * std::abs(epilogue.multipliers[c]) < kLargestRounded)) return false;
  }
  return true;
}

void end_in_bytes(SumMeaning& meaning, const Sink& sink, Epilogue& epilogue) {
  FinishArgs& scalars = epilogue.scalars;
  const bool linear = scalars.activation == Activation::None;
  const bool in_steps = linear && epilogue.residual != Epilogue::Residual::Float;
  if (linear) fold_shifts(meaning, sink.scale);
  const float step = in_steps ? sink.scale : 1;
  set_channels(meaning, step, epilogue);
  scalars.type = ResultType::Byte;
  scalars.rounding = sink.rounding;
  scalars.residual_scale /= step;
  scalars.byte_multiplier = step / sink.scale;
  scalars.high = 512 * (sink.scale / step);
  scalars.low = -scalars.high;
  epilogue.direct = linear && epilogue.residual == Epilogue::Residual::None &&
                    epilogue.offsets.empty() && rounds_unclamped(meaning, epilogue);
}

void end_in_floats(const SumMeaning& meaning, Bounds bounds, Epilogue& epilogue) {
  set_channels(meaning, 1, epilogue);
  epilogue.scalars.type = ResultType::Float;
  epilogue.scalars.low = bounds.low;
  epilogue.scalars.high = bounds.high;
}

/// A factor for each channel between the activation and the Q, as channel equalization leaves.
bool match_scaled_quantize(Cursor& cursor, size_t axis, Epilogue& epilogue) {
  Cursor ahead = cursor;
  ChannelAffine factors(cursor.context.shape(cursor.value)[axis]);
  match_affine(ahead, axis, factors);
  const std::optional<Sink> sink = match_sink(ahead);
  if (!sink || has_shifts(factors)) return false;
  cursor.move_to(std::move(ahead));
  epilogue.byte_multipliers = padded<float>(factors.scales);
  for (float& multiplier : epilogue.byte_multipliers) multiplier /= sink->scale;
  epilogue.scalars.type = ResultType::Byte;
  epilogue.scalars.rounding = sink->rounding;
  return true;
}

/// The run-time factors of the Mul that follows: one, or one for each channel.
ValueId late_factors(const Cursor& cursor, size_t axis) {
  const Node* mul = cursor.next("Mul");
  if (!mul) return ValueId::None;
  const ValueId other = mul->input(mul->input(0) == cursor.value ? 1 : 0);
  const Shape& shape = cursor.context.shape(cursor.value);
  const Shape& own = cursor.context.shape(other);
  const bool by_channel = own.size() + axis >= shape.size() && own.elements() == shape[axis] &&
                          own[axis + own.size() - shape.size()] == shape[axis];
  const bool fits = own.size() <= shape.size() && (own.elements() == 1 || by_channel);
  return fits ? other : ValueId::None;
}

}  // namespace

std::optional<AddParameters> add_parameters(const Scaling& a, const Scaling& b, bool subtract,
                                            const Sink& sink) {
  const float a_multiplier = a.scale / sink.scale;
  const float b_multiplier = (subtract ? -b.scale : b.scale) / sink.scale;
  if (!(a_multiplier + std::abs(b_multiplier) <= kLargestByteMultiplier)) return std::nullopt;
  const double offset =
      -(double{a_multiplier} * a.zero_point + double{b_multiplier} * b.zero_point);
  return AddParameters{a_multiplier, b_multiplier, static_cast<float>(offset), sink.rounding};
}

MatchedEpilogue match_epilogue(Cursor& cursor, SumMeaning meaning) {
  MatchedEpilogue matched;
  Epilogue& epilogue = matched.epilogue;
  match_affine(cursor, meaning.axis, meaning.affine);
  match_residual(cursor, matched);
  match_activation(cursor, meaning.axis, epilogue);
  const Bounds bounds = match_clamps(cursor);
  if (const std::optional<Sink> sink = match_quantize(cursor, bounds)) {
    end_in_bytes(meaning, *sink, epilogue);
  } else {
    end_in_floats(meaning, bounds, epilogue);
    if (!match_scaled_quantize(cursor, meaning.axis, epilogue)) return matched;
  }
  epilogue.table = match_table(cursor);
  match_add_of_bytes(cursor, matched);
  return matched;
}

MatchedEpilogue match_integer_epilogue(Cursor& cursor, const SumMeaning& meaning) {
  MatchedEpilogue matched;
  Epilogue& epilogue = matched.epilogue;
  const Node* cast = cursor.next("Cast");
  if (!cast || cursor.context.type(cast->output()) != DataType::Float32) {
    set_channels(meaning, 1, epilogue);
    epilogue.scalars.type = ResultType::Int32;
    return matched;
  }
  cursor.advance();
  matched.late_multipliers = late_factors(cursor, meaning.axis);
  if (matched.late_multipliers == ValueId::None) return match_epilogue(cursor, meaning);
  cursor.advance();

  SumMeaning shifted = meaning;
  const Node* add = cursor.next("Add");
  if (add && compose_affine(cursor.context, *add, cursor.value, meaning.axis, shifted.affine)) {
    cursor.advance();
  }
  match_residual(cursor, matched);
  match_activation(cursor, meaning.axis, epilogue);
  end_in_floats(shifted, match_clamps(cursor), epilogue);
  return matched;
}

}  // namespace octet::int8
