#include "providers/int8/match_epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/op.h"
#include "providers/int8/tables.h"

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

void set_residual(PatternContext& context, ValueId residual, MatchedEpilogue& matched) {
  Epilogue& epilogue = matched.epilogue;
  if (const auto source = unsigned_source(context, residual)) {
    epilogue.residual = Epilogue::Residual::Byte;
    epilogue.scalars.residual_scale = source->scale;
    epilogue.scalars.residual_zero_point = source->zero_point;
    matched.residual = source->bytes;
  } else {
    epilogue.residual = Epilogue::Residual::Float;
    matched.residual = residual;
  }
}

/// Takes the stages up to the activation, and lowers all but the affine one.
MatchedEpilogue take_stages(Cursor& cursor, ChannelAffine& affine, EpilogueRules::Affine allowed) {
  // A minimax fit of logit(normal CDF) / x in x^2, which puts GELU within 4e-6.
  constexpr std::array kErfTerms = {1.59570405F, 0.0728786475F, -2.2867275e-4F, -6.38650317e-5F,
                                    2.34668741e-6F};
  constexpr std::array kTanhTerms = {1.59576912F, 0.0713548163F, 0.F, 0.F, 0.F};
  EpilogueStages stages = take_epilogue(cursor, affine, {allowed, false, has_int8_form});
  MatchedEpilogue matched;
  if (stages.residual != ValueId::None) set_residual(cursor.context, stages.residual, matched);
  FinishArgs& scalars = matched.epilogue.scalars;
  scalars.activates = stages.activation || !stages.negative_slopes.empty();
  scalars.activation = stages.activation.value_or(Activation{Curve::Leaky});
  std::ranges::copy(scalars.activation.curve == Curve::Erf ? kErfTerms : kTanhTerms,
                    scalars.gelu_terms);
  if (scalars.activates && scalars.activation.curve == Curve::Leaky) {
    stages.negative_slopes.resize(affine.channels.count, scalars.activation.alpha);
    matched.epilogue.slopes = padded<float>(stages.negative_slopes);
  }
  return matched;
}

/// The residual Add of a file that quantizes the product first.
void match_add_of_bytes(Cursor& cursor, MatchedEpilogue& matched) {
  PatternContext& context = cursor.context;
  Cursor ahead = cursor;
  if (matched.residual != ValueId::None || !ahead.next("DequantizeLinear")) return;
  const std::optional<Scaling> own = scaling_of(context, *ahead.next());
  ahead.advance();
  const ValueId other = next_residual(ahead, false);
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
  auto& [channels, scales, shifts] = meaning.affine;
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
  const bool linear = !scalars.activates;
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
bool match_scaled_quantize(Cursor& cursor, const Channels& channels, Epilogue& epilogue) {
  Cursor ahead = cursor;
  ChannelAffine factors(channels);
  take_affine(ahead, factors);
  const std::optional<Sink> sink = match_sink(ahead);
  if (!sink || has_shifts(factors)) return false;
  cursor.move_to(std::move(ahead));
  epilogue.byte_multipliers = padded<float>(factors.scales);
  for (float& multiplier : epilogue.byte_multipliers) multiplier /= sink->scale;
  epilogue.scalars.type = ResultType::Byte;
  epilogue.scalars.rounding = sink->rounding;
  return true;
}

/// Puts integers in place of an epilogue's floats, where an activation and a Q are all that it has.
void try_gate(const SumMeaning& meaning, Epilogue& epilogue) {
  const FinishArgs& scalars = epilogue.scalars;
  // An epilogue of one channel may yet be spread over many.
  if (!scalars.activates || epilogue.residual != Epilogue::Residual::None ||
      meaning.bias.size() < 2)
    return;
  std::vector<float> multipliers = epilogue.byte_multipliers;
  if (multipliers.empty()) {
    multipliers.assign(meaning.bias.size(), scalars.byte_multiplier);
  } else if (scalars.low != -kInfinity || scalars.high != kInfinity) {
    return;
  }
  epilogue.gate =
      plan_gate(scalars.activation, meaning.affine, multipliers, meaning.reach, epilogue.bias);
  epilogue.direct = epilogue.gate.has_value();
}

/// The run-time factors of the Mul that follows: one, or one for each channel.
ValueId late_factors(const ClaimContext& context, const Cursor& cursor, size_t axis) {
  const Node* mul = cursor.next("Mul");
  if (!mul) return ValueId::None;
  const ValueId other = other_input(*mul, cursor.value);
  const bool fits = context.ask([other, value = cursor.value, axis](const ShapeTable& shapes) {
    const Shape& shape = shapes[value];
    const Shape& own = shapes[other];
    const bool by_channel = own.size() + axis >= shape.size() && own.elements() == shape[axis] &&
                            own[axis + own.size() - shape.size()] == shape[axis];
    return own.size() <= shape.size() && (own.elements() == 1 || by_channel);
  });
  return fits ? other : ValueId::None;
}

/// Where the factors are the input's scale times the weights', moves the weights' into `affine` and
/// gives the input's, so that their product needs no step.
ValueId without_constant_scales(const ClaimContext& context, ValueId factors,
                                ChannelAffine& affine) {
  const Node* mul = context.look_through(factors, "Mul");
  for (size_t i = 0; mul && i < 2; ++i) {
    const auto scales =
        per_channel_constant(context.graph().constant(mul->input(i)), affine.channels);
    if (!scales || !context.is_single(mul->input(1 - i))) continue;
    affine.scales.assign(scales->begin(), scales->end());
    return mul->input(1 - i);
  }
  return factors;
}

/// Exporters flatten the rows of a linear layer, and restore them before its residual or its
/// activation. Takes those stages if they treat all channels alike.
void take_stages_past_reshape(Cursor& cursor, ChannelAffine& affine, MatchedEpilogue& matched) {
  const Node* reshape = cursor.next();
  if (matched.residual != ValueId::None || matched.epilogue.scalars.activates || !reshape ||
      !has_trait(*reshape, Trait::Reshapes)) {
    return;
  }
  Cursor ahead = cursor;
  ahead.advance();
  MatchedEpilogue later = take_stages(ahead, affine, EpilogueRules::Affine::None);
  const bool fuses = later.residual != ValueId::None || later.epilogue.scalars.activates;
  if (!fuses || !later.epilogue.slopes.empty()) return;
  matched = std::move(later);
  cursor.move_to(std::move(ahead));
}

/// Takes the Mul of a gated linear unit, and gives its other operand.
ValueId take_factors(Cursor& cursor) {
  const ValueId other = cursor.next_operand("Mul");
  if (other == ValueId::None || other == cursor.value ||
      !cursor.context.same_shape(other, cursor.value)) {
    return ValueId::None;
  }
  cursor.advance();
  return other;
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
  MatchedEpilogue matched = take_stages(cursor, meaning.affine, EpilogueRules::Affine::Any);
  Epilogue& epilogue = matched.epilogue;
  const Bounds bounds = take_clamps(cursor);
  if (const std::optional<Sink> sink = match_quantize(cursor, bounds)) {
    end_in_bytes(meaning, *sink, epilogue);
  } else {
    end_in_floats(meaning, bounds, epilogue);
    if (!match_scaled_quantize(cursor, meaning.affine.channels, epilogue)) return matched;
  }
  try_gate(meaning, epilogue);
  epilogue.table = match_table(cursor);
  match_add_of_bytes(cursor, matched);
  return matched;
}

MatchedEpilogue match_integer_epilogue(const ClaimContext& context, Cursor& cursor,
                                       SumMeaning meaning, ValueId row_scales) {
  const Node* cast = cursor.next("Cast");
  if (!cast || cursor.context.type(cast->output()) != DataType::Float32) {
    MatchedEpilogue matched;
    set_channels(meaning, 1, matched.epilogue);
    matched.epilogue.scalars.type = ResultType::Int32;
    return matched;
  }
  cursor.advance();
  const bool by_row = row_scales != ValueId::None && cursor.next_operand("Mul") == row_scales;
  const ValueId factors =
      by_row ? row_scales : late_factors(context, cursor, meaning.affine.channels.axis);
  if (factors == ValueId::None) return match_epilogue(cursor, std::move(meaning));
  cursor.advance();
  MatchedEpilogue matched =
      take_stages(cursor, meaning.affine,
                  by_row ? EpilogueRules::Affine::Any : EpilogueRules::Affine::OneShift);
  const Channels& channels = meaning.affine.channels;
  const bool is_matrix = channels.axis + 1 == channels.rank;
  if (is_matrix) take_stages_past_reshape(cursor, meaning.affine, matched);
  if (by_row) {
    matched.row_scales = factors;
  } else {
    matched.late_multipliers = without_constant_scales(context, factors, meaning.affine);
  }
  end_in_floats(meaning, take_clamps(cursor), matched.epilogue);
  if (is_matrix) matched.factors = take_factors(cursor);
  return matched;
}

}  // namespace octet::int8
