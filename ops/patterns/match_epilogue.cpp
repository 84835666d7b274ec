#include "ops/patterns/match_epilogue.h"

#include <algorithm>

#include "ops/op.h"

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

bool varies_by_channel_ahead(Cursor cursor) {
  const auto varies = [&](ValueId input) {
    const Tensor* tensor = cursor.context.constant(input);
    return tensor && tensor->size() > 1;
  };
  // A scale, a shift, a residual, an activation and a last factor.
  constexpr int kLongest = 5;
  for (int i = 0; i < kLongest && cursor.next(); ++i, cursor.advance()) {
    const Node& node = *cursor.next();
    if (!has_trait(node, Trait::Arithmetic) && !is_any(node, {"BatchNormalization", "Cast"})) break;
    if (std::ranges::any_of(node.inputs, varies)) return true;
  }
  return false;
}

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
