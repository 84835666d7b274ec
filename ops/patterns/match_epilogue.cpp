#include "ops/patterns/match_epilogue.h"

namespace octet {
namespace {

/// Takes the next node if it is a `type` whose other operand is a constant for each channel.
std::optional<std::vector<float>> take_by_channel(Cursor& cursor, std::string_view type,
                                                  const Channels& channels) {
  auto values = per_channel_constant(cursor.context.constant(cursor.next_operand(type)), channels);
  if (values) cursor.advance();
  return values;
}

}  // namespace

ValueId next_residual(const Cursor& cursor, bool may_be_constant) {
  const ValueId other = cursor.next_operand(cursor.next("Sum") ? "Sum" : "Add");
  const bool fits = other != ValueId::None && cursor.context.same_shape(other, cursor.value) &&
                    (may_be_constant || !cursor.context.constant(other));
  return fits ? other : ValueId::None;
}

EpilogueStages take_epilogue(Cursor& cursor, ChannelAffine& affine, const EpilogueRules& rules) {
  if (rules.affine == EpilogueRules::Affine::Any) {
    take_affine(cursor, affine);
  } else if (rules.affine == EpilogueRules::Affine::OneShift) {
    const auto terms = take_by_channel(cursor, "Add", affine.channels);
    for (size_t c = 0; terms && c < terms->size(); ++c) affine.shifts[c] += (*terms)[c];
  }

  EpilogueStages stages;
  stages.residual = next_residual(cursor, rules.constant_residual);
  if (stages.residual != ValueId::None) cursor.advance();

  stages.activation = take_activation(cursor, rules.activation);
  const Node* prelu = stages.activation ? nullptr : cursor.next("PRelu");
  if (prelu && prelu->input(0) == cursor.value) {
    if (auto slopes = take_by_channel(cursor, "PRelu", affine.channels)) {
      stages.negative_slopes = std::move(*slopes);
    }
  }
  return stages;
}

}  // namespace octet
