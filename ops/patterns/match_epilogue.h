#pragma once

// What follows a convolution or a matrix product that its kernel can apply before it stores.

#include "ops/patterns/channel_affine.h"
#include "ops/patterns/match_activation.h"

namespace octet {

/// What a kernel is able to apply. Matching goes on with the next stage where one is not.
struct EpilogueRules {
  enum class Affine { None, OneShift, Any };

  Affine affine = Affine::Any;
  /// Whether a constant may be the residual. It has the product's shape at one batch size only, so
  /// this is for kernels in which fusing it changes no bit.
  bool constant_residual = false;
  ActivationTest activation = nullptr;  ///< Null for any.
};

/// The stages after the affine one, in order.
struct EpilogueStages {
  ValueId residual = ValueId::None;  ///< Added. It has the product's shape.
  std::optional<Activation> activation;
  std::vector<float> negative_slopes;  ///< A PRelu's, by channel, in the activation's place.
};

/// Takes a scale and shift, which it composes with `affine`, and then the other stages.
EpilogueStages take_epilogue(Cursor& cursor, ChannelAffine& affine, const EpilogueRules& rules);

/// Whether one of the next few nodes has a constant operand of several elements. If not, an
/// epilogue treats all channels alike, and can be matched as if there were one.
bool varies_by_channel_ahead(Cursor cursor);

/// The addend of the Add or Sum that follows, if it has the cursor's shape; else `None`.
ValueId next_residual(const Cursor& cursor, bool may_be_constant);

}  // namespace octet
